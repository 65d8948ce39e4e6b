//! What exact recovery adds to an apply, beside the same apply without it.

use std::time::Duration;

use crate::support::{Outcome, Sandbox, repository, tool};
use crate::{median, rounds, timed};

/// `SPRAG_BENCH_RESOURCES` sets another size.
pub fn run(scale: usize) {
    let rounds = rounds(3, scale);
    let chosen = std::env::var("SPRAG_BENCH_RESOURCES");
    let count = chosen.map_or(2000 * scale, |count| count.parse().unwrap());
    println!(
        "{:<10}  {:<22}  {:>10}  {:>10}  {:>15}",
        "engine", "creates", "off", "on", "added, each"
    );
    for engine in ["tofu", "terraform"] {
        let cases = [
            (count, "random_id", "byte_length = 8"),
            (10, "time_sleep", r#"create_duration = "2s""#),
        ];
        for (count, kind, argument) in cases {
            let block =
                format!("resource \"{kind}\" \"r\" {{\n count = {count}\n {argument}\n}}\n");
            // In turns, so that a drift of the machine falls on both alike.
            let pairs = (0..rounds).map(|_| [false, true].map(|on| apply(engine, &block, on)));
            let (off, on): (Vec<_>, Vec<_>) = pairs.map(Into::into).unzip();
            let (off, on, what) = (median(off), median(on), format!("{count} {kind}"));
            let added = (on.as_secs_f64() - off.as_secs_f64()) * 1000.0 / count as f64;
            println!("{engine:<10}  {what:<22}  {off:>10.2?}  {on:>10.2?}  {added:>12.2} ms");
        }
    }
    println!(
        "Goals: at most 1 ms added at 2,000, and ten sleeps of 2 s overlap. Median of {rounds}."
    );
}

/// Times `sprag apply` of a sealed plan, from its checks to its receipt.
fn apply(engine: &str, configuration: &str, is_exact: bool) -> Duration {
    let mut user = Sandbox::new().with_env("SPRAG_ENGINE", tool(engine));
    // Exact recovery turns these logs off, which saves more than it costs. So both sides do.
    for log in ["TF_LOG_SDK", "TF_LOG_SDK_PROTO", "TF_LOG_SDK_FRAMEWORK"] {
        user = user.with_env(log, "off");
    }
    // The registry that conda-forge's providers are filed under.
    let sources = ["random", "time"].map(|name| {
        format!("{name} = {{ source = \"registry.terraform.io/hashicorp/{name}\" }}\n")
    });
    let providers = format!("terraform {{\n required_providers {{\n{}}}\n}}\n", sources.concat());
    user.write("main.tf", providers + configuration);
    user.write("sprag.toml", format!("exact_recovery = {is_exact}\n"));
    let mut init = user.program(tool(engine));
    init.env("CHECKPOINT_DISABLE", "1").args(["init", "-plugin-dir"]);
    Outcome::from(init.arg(repository().join(".tools/test/plugins")).output().unwrap()).exits(0);
    user.run("plan").exits(0);
    timed(|| drop(user.run("apply --yes").exits(0)))
}
