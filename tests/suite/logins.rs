//! Keys and logins under the built-in profiles. A shell stands in for the agent, so that each request can be chosen.

use crate::provider::*;
use crate::world::*;
use serde_json::{Value, json};

pub const LOGIN: &str = "~/.claude/.credentials.json";
pub const TOKEN: &str = "$(grep accessToken ~/.claude/.credentials.json | cut -d'\"' -f4)";
const REFRESHES: &str = "platform.claude.com/v1/oauth/token";

pub fn start() -> Option<Provider> {
    let provider = Provider::start()?;
    provider.write("~/.config/realm/agents/claude.json", r#"{"command": ["bash", "-c", "eval \"$3\"", "claude"]}"#);
    Some(provider)
}

pub fn claude(provider: &Provider, script: &str) -> Ran {
    provider.enter(&[&binary(), "claude", script]).output().unwrap().into()
}

/// Prints the reply.
fn post(url: &str, token: &str) -> String {
    format!("curl -sS -d '{{}}' -H \"Authorization: Bearer {token}\" https://{url};")
}

pub fn count_tokens(token: &str) -> String {
    post("api.anthropic.com/v1/messages/count_tokens", token)
}

pub const COUNTED: &str = r#"{"input_tokens":1}"#;

#[test]
fn no_request_gets_a_real_token_back() {
    let Some(provider) = start() else { return };
    provider.log_in("claude", 3600);
    assert_eq!(claude(&provider, &count_tokens(TOKEN)).ok(), COUNTED);
    let (mint, log_in) = (post("api.anthropic.com/api/oauth/claude_cli/create_api_key", TOKEN), post(REFRESHES, ""));
    assert!(provider.run(&format!("{mint} {log_in}")).ok().matches(REAL).count() > 1);
    let sent = provider.requests("").len();

    assert!(claude(&provider, &mint).out.contains("(rule egress-request)"));
    claude(&provider, &log_in).fails_with("would hand the agent a real token (rule secret); log in on the host");
    provider.realm(&["allow", "platform.claude.com"]).ok();
    assert!(claude(&provider, &log_in).out.contains("may not be sent POST /v1/oauth/token"));
    assert_eq!(provider.requests("").len(), sent);
    assert!(claude(&provider, "curl -sS https://platform.claude.com/v1/oauth/hello").ok().contains("hello"));
    assert!(
        !claude(&provider, &format!("cat {LOGIN}")).ok().contains("refreshToken")
            && !provider.has_stored_a_real_token()
    );
}

#[test]
fn a_key_goes_to_the_users_own_base_address_and_nowhere_else() {
    let Some(provider) = start() else { return };
    claude(&provider, &count_tokens("none")).fails_with("claude has no key or login that Realm knows of");
    let settings = |settings: Value| provider.write("~/.claude/settings.json", &settings.to_string());
    settings(json!({"env": {"ANTHROPIC_BASE_URL": "https://gateway.test", "ANTHROPIC_AUTH_TOKEN": KEY}}));
    let key = "$(grep AUTH_TOKEN ~/.claude/settings.json | cut -d'\"' -f4)";
    assert_eq!(claude(&provider, &post("gateway.test/v1/messages/count_tokens", key)).ok(), COUNTED);
    claude(&provider, &count_tokens(key)).fails_with("403");
    assert!(provider.requests("api.anthropic.com").is_empty());

    provider.log_in("claude", 3600);
    assert!(
        claude(&provider, &post("gateway.test/v1/messages/count_tokens", TOKEN)).ok().contains("authentication_error")
    );
    assert_eq!(claude(&provider, &count_tokens(TOKEN)).ok(), COUNTED);

    provider.write("~/key", KEY);
    settings(json!({"apiKeyHelper": "cat ~/key"}));
    assert_eq!(
        claude(&provider, &count_tokens("$($(grep Helper ~/.claude/settings.json | cut -d'\"' -f4))")).ok(),
        COUNTED
    );
    settings(json!({"env": {"ANTHROPIC_BASE_URL": "gateway"}}));
    claude(&provider, "true").fails_with("ANTHROPIC_BASE_URL is not an http or https address");
    assert!(!provider.has_stored_a_real_token());
}

#[test]
fn a_failed_refresh_leaves_the_login_as_it_was() {
    let Some(provider) = start() else { return };
    provider.log_in("claude", -60);
    let before = provider.read(LOGIN);
    provider.write("../provider/outage", "on");
    let ran = claude(&provider, &count_tokens(TOKEN));
    assert!(
        ran.out.contains("status 503 (rule secret)") && ran.err.contains("the login of claude cannot be renewed"),
        "{ran:?}"
    );
    assert_eq!(
        (provider.read(LOGIN), provider.host("ls -A ~/.claude").ok()),
        (before.clone(), ".credentials.json".into())
    );

    provider.host("rm ../provider/outage").ok();
    assert_eq!(claude(&provider, &count_tokens(TOKEN)).ok(), COUNTED);
    assert_eq!(provider.host(&format!("stat -c %a {LOGIN}")).ok(), "600");

    // Its refresh token has been spent by now.
    provider.write(LOGIN, &before);
    let ran = claude(&provider, "true").fails_with("LOGIN_EXPIRED");
    assert!(ran.err.contains("to log in again, run on the host: ") && ran.err.contains("auth login"), "{ran:?}");
    assert_eq!(provider.read(LOGIN), before);
}

#[test]
fn a_login_file_that_cannot_be_renamed_over_is_renewed_in_place() {
    let Some(provider) = start() else { return };
    provider.log_in("claude", -60);
    provider.run(&format!("mount --bind {LOGIN} {LOGIN}")).ok();
    assert_eq!(claude(&provider, &count_tokens(TOKEN)).ok(), COUNTED);
    assert_eq!(provider.host("ls -A ~/.claude").ok(), ".credentials.json");
}

#[test]
fn a_refresh_waits_for_the_agents_lock_and_takes_what_its_holder_has_got() {
    let Some(provider) = start() else { return };
    provider.log_in("claude", -60);
    provider.host("mkdir ~/.claude.lock").ok();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| claude(&provider, &count_tokens(TOKEN)));
        eventually("it has the first lock", || provider.has("~/.claude/.oauth_refresh.lock"));
        provider.log_in("claude", 3600);
        provider.host("rmdir ~/.claude.lock").ok();
        assert_eq!(waiting.join().unwrap().ok(), COUNTED);
    });
    assert!(provider.requests(REFRESHES).is_empty());

    provider.log_in("claude", -60);
    provider.host("mkdir ~/.claude.lock; touch -d '2 minutes ago' ~/.claude.lock").ok();
    assert_eq!(claude(&provider, &count_tokens(TOKEN)).ok(), COUNTED);
    assert!(provider.requests(REFRESHES).len() == 1 && !provider.has("~/.claude.lock"));
}

#[test]
fn a_token_that_is_revoked_early_is_renewed_for_the_next_request() {
    let Some(provider) = start() else { return };
    provider.log_in("claude", 3600);
    let login: Value = serde_json::from_str(&provider.read(LOGIN)).unwrap();
    provider.write("../provider/revoked", login["claudeAiOauth"]["accessToken"].as_str().unwrap());
    provider.host(&format!("touch -d '5 minutes ago' {LOGIN}")).ok();
    let replies = claude(&provider, &count_tokens(TOKEN).repeat(2)).ok();
    assert!(replies.contains("authentication_error") && replies.ends_with(COUNTED), "{replies}");
}

#[test]
fn the_agents_own_login_command_runs_on_the_host() {
    let Some(provider) = Provider::start() else { return };
    provider.run("$R codex login --device-auth").ok();
    assert!(provider.read("~/.codex/auth.json").contains(REAL));
    provider.script("first", json!([]));
    assert_eq!(provider.run("$R codex exec SCRIPT:first").ok(), "finished first");
    assert!(!provider.has_stored_a_real_token());
}
