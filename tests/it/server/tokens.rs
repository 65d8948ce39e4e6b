//! Tokens, and what each role may do.

use crate::support::Sandbox;
use crate::support::server::Server;

#[test]
fn a_token_is_shown_once_stored_hashed_and_revoked_at_once() {
    let host = Sandbox::new();
    let printed = host.run("token create alice --role admin").exits(0).stdout;
    let token = printed.strip_suffix('\n').unwrap();
    let server = Server::start_with(&host, "--log-level debug");
    let with = |token: &str| {
        Sandbox::new().with_env("SPRAG_URL", server.url()).with_env("SPRAG_TOKEN", token)
    };
    let alice = with(token);

    let ci = with(alice.run("token create ci --role planner").exits(0).stdout.trim());
    alice.run("token create ci --role viewer").exits(3).says("sprag token revoke ci");
    let listed = alice.json(0, "token list");
    assert_eq!(listed["tokens"][1]["created_by"], "alice");
    ci.run("token list").exits(3).says("has the role planner");
    let export = ci.run("ledger export").exits(0).says("token_created").stdout;

    alice.run("token revoke ci").exits(0);
    assert_eq!(ci.json(3, "ledger verify")["error"]["code"], "unauthorized");
    alice.run("token revoke ci").exits(0);
    alice.run("token revoke nobody").exits(1).says("sprag token list");

    let files = std::fs::read_dir(host.home()).unwrap().flatten();
    let stored = files.flat_map(|file| std::fs::read(file.path()).unwrap_or_default());
    let stored = String::from_utf8_lossy(&stored.collect::<Vec<_>>()).into_owned();
    for text in [stored, server.log(), listed.to_string(), export] {
        assert!(text.contains("alice") && !text.contains(token));
    }
}

#[test]
fn only_lease_and_node_tokens_are_limited() {
    let host = Sandbox::new();
    assert_eq!(host.json(0, "token create db-1 --role node")["scope"], "db-1");
    assert_eq!(host.json(0, "token create eu --role lease --prefix eu/")["scope"], "eu/");
    host.run("token create x --role admin --prefix eu/").exits(1).says("--role lease");
    host.run("token create x --role lease --prefix ''").exits(1).says("1 to 512 bytes");
    host.run("token create 'a b' --role viewer").exits(1).says("letters, digits");
}
