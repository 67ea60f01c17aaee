//! The real Anda Engine, for the suite to test against. It is a package of its own because Anda is asynchronous.
//!
//! `anda-peer serve ADDRESS` runs the server. `anda-peer call SERVER TOOL JSON` has an engine call one tool of a stdio
//! MCP server, and prints the result.

use anda_core::{BoxError, ToolInput};
use anda_engine::engine::Engine;
use anda_engine::extension::mcp::{McpServerConfig, McpToolProvider};
use anda_engine_server::ServerBuilder;
use std::sync::Arc;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [verb, address] if verb == "serve" => serve(address).await,
        [verb, server, tool, input] if verb == "call" => call(server, tool, input).await,
        _ => Err("usage: anda-peer serve ADDRESS | call SERVER TOOL JSON".into()),
    }
}

async fn serve(address: &str) -> Result<(), BoxError> {
    let engine = Arc::new(Engine::builder().empty().await?);
    let server = ServerBuilder::new().with_addr(address.into()).with_engines([(engine.id(), engine)].into(), None);
    server.serve(std::future::pending()).await
}

async fn call(server: &str, tool: &str, input: &str) -> Result<(), BoxError> {
    let provider = Arc::new(McpToolProvider::new(Vec::new())?);
    provider.add_server(McpServerConfig::stdio("realm", server)).await?;
    let route = provider.routes().into_iter().find(|route| route.remote_name == tool).ok_or("no such tool")?;
    let context = Engine::builder().register_tool_provider(provider)?.mock_ctx();
    let input = ToolInput::new(route.name, serde_json::from_str(input)?);
    let output = anda_core::AgentContext::tool_call(&context, input).await?;
    println!("{}", serde_json::to_string(&output)?);
    Ok(())
}
