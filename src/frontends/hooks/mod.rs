//! Agent hosts' pre-tool hooks. Each host's file works out what a call of one of its tools would do, and `decision`
//! asks the daemon whether it may.

pub mod claude_code;
mod decision;
pub mod omp;
