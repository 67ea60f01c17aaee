//! Making a fork's files, and bringing its work back.

pub mod apply;
mod base;
pub mod branch;
pub mod changes;
pub mod commits;
mod compare;
mod contents;
mod item;
mod layout;
mod lineage;
pub mod make;
pub mod markers;
mod merge;
mod placing;
mod renames;
mod stranded;
mod sweep;
pub(crate) mod text_merge;

pub use sweep::sweep;
