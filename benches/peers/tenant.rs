//! Cloudflare requests for a fresh tenant, operations a second beside Temporal, and how the cost
//! of SQLite tenants grows with their number.

#[allow(dead_code, reason = "the tests use the rest of it")]
#[path = "../../tests/it/tenant/front.rs"]
mod front;
#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest of it")]
#[path = "../../tests/it/tenant/project.rs"]
mod project;

use std::time::Duration;

use crate::support::Outcome;
use crate::{median, rounds, timed};
use project::{Project, ids};

/// A debug build only shows that the benchmark runs.
const SHRINK: usize = if cfg!(debug_assertions) { 50 } else { 1 };

pub fn run(scale: usize) {
    let rounds = rounds(3, scale);
    cloudflare_requests();
    #[cfg(feature = "temporal")]
    engines(500 * scale / SHRINK, rounds);
    #[cfg(not(feature = "temporal"))]
    println!("not measured beside Temporal: that needs --features temporal, as in scripts/bench");
    growth(1000 * scale / SHRINK, rounds);
}

fn cloudflare_requests() {
    let project = Project::cloudflare();
    for number in 3..=10 {
        project.migration(number, &format!("CREATE TABLE t{number} (n INTEGER);"));
    }
    let secrets = "secrets.B = { env = \"SEED_KEY\" }\nsecrets.C = { env = \"SEED_KEY\" }";
    project.write("sprag.toml", project.read("sprag.toml") + secrets);
    project.run("tenant create acme").exits(0);
    let requests = project.front().requests("").len();
    println!("10 migrations and 3 secrets: {requests} Cloudflare requests (goal: at most 8)");
}

/// The same command, ledger and steps on both engines. With no provider, the steps do nothing.
#[cfg(feature = "temporal")]
fn engines(operations: usize, rounds: usize) {
    use crate::support::{Sandbox, Temporal};

    let time = |settings: &str, needs_worker: bool| {
        let user = Sandbox::new();
        user.write("sprag.toml", format!("[tenants]\nprovider = \"none\"\n{settings}"));
        user.write("ids", ids(operations).join("\n"));
        let _worker = needs_worker.then(|| Temporal::worker(&user));
        user.run("tenant create warm-up").exits(0);
        timed(|| drop(user.run("tenant create --from ids").exits(0)))
    };
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        ours.push(time("", false));
        theirs.push(time(&Temporal::start().settings(), true));
    }
    let [ours, theirs] = [ours, theirs].map(|took| operations as f64 / median(took).as_secs_f64());
    println!(
        "{operations} empty operations: embedded {ours:.0}/s; Temporal's dev server {theirs:.1}/s; \
         {:.1}× (floor: 10×, goal: 30×); median of {rounds}",
        ours / theirs
    );
}

fn growth(few: usize, rounds: usize) {
    let [small, large] = [few, 10 * few].map(|tenants| {
        let (took, peaks): (Vec<_>, Vec<_>) = (0..rounds).map(|_| create(tenants)).unzip();
        let (took, peak) = (median(took), peaks.into_iter().fold(0.0, f64::max));
        println!("{tenants:>7} SQLite tenants: {took:.2?}, {peak:.0} MB at the peak");
        took
    });
    let growth = large.div_duration_f64(small);
    println!("10× the tenants take {growth:.1}× as long (goal: within 12×, and 10,000 in 100 MB)");
}

/// The time that it takes, and its peak memory in MB.
fn create(tenants: usize) -> (Duration, f64) {
    let project = Project::sqlite();
    project.write("ids", ids(tenants).join("\n"));
    rustix::fs::sync();
    let (mut child, mut peak) = (project.spawn("tenant create --from ids"), 0.0);
    let took = timed(|| {
        // The kernel keeps the peak, but only while the process lives.
        while let Some(so_far) = crate::peak_megabytes(child.id()) {
            peak = so_far;
            std::thread::sleep(Duration::from_millis(2));
        }
        child.wait().unwrap();
    });
    Outcome::from(child.wait_with_output().unwrap()).exits(0);
    assert_eq!(project.holdings().len(), tenants);
    (took, peak)
}
