//! The Cloudflare Worker, in the real workerd runtime.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};

use super::contract;
use super::http::{ALLOW_LIST, Http};
use crate::support::{Outcome, Sandbox, repository, tool};

struct Worker(Child);

impl Worker {
    fn start(tokens: &str, storage: &Path) -> (Self, Http) {
        let sandbox = Sandbox::new().with_env("LEASE_TOKENS", tokens).with_env("STORAGE", storage);
        let mut node = sandbox.program("node");
        let path = std::env::var("PATH").unwrap();
        node.env("PATH", format!("{path}:{}/.tools/node/bin", repository().display()));
        node.arg("test/serve.js").current_dir(repository().join("deploy/cloudflare"));
        node.env("HOME", storage).stdin(Stdio::piped()).stderr(Stdio::inherit());
        let (mut worker, mut url) = (Self(node.spawn().unwrap()), String::new());
        BufReader::new(worker.0.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
        assert!(url.starts_with("http://127.0.0.1:"), "no Worker: run the tests with scripts/test");
        (worker, Http::new(url.trim()))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // This closes its input, at which it takes workerd down with it.
        let _ = self.0.wait();
    }
}

#[test]
fn the_worker_keeps_the_contract_and_its_slots() {
    let storage = tempfile::tempdir().unwrap();
    let (worker, http) = Worker::start(ALLOW_LIST, storage.path());
    contract::check(&http);
    contract::race(std::slice::from_ref(&http));
    http.acquire("kept", 0, "a").is(200);
    drop(worker);

    let (_worker, http) = Worker::start(",new-token,", storage.path());
    http.get("kept").is(401);
    http.with_token("").get("kept").is(401);
    assert_eq!(http.with_token("new-token").acquire("kept", 1, "b").is(412)["holder"], "a");
}

#[test]
fn the_module_parses_and_is_formatted() {
    let sandbox = Sandbox::new();
    let mut tofu = sandbox.program(tool("tofu"));
    tofu.args(["fmt", "-check", "-diff"]).arg(repository().join("deploy/cloudflare/module"));
    Outcome::from(tofu.output().unwrap()).exits(0);
}
