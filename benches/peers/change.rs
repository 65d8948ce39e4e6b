//! `apply` beside the bare engine and Terragrunt, `check` beside conftest, and `status` on a long
//! ledger beside a short one.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::support::server::Server;
use crate::support::{Outcome, Sandbox, tool};
use crate::{median, peak_megabytes, rounds, timed};

pub fn apply(scale: usize) {
    let by_hand = |stack: &Sandbox| {
        for call in ["plan -out=plan", "show -json plan", "apply plan", "plan -detailed-exitcode"] {
            succeed(stack.program(tool("tofu")).args(call.split(' ')));
        }
    };
    let terragrunt = |stack: &Sandbox| {
        for call in ["plan -out=plan", "apply plan"] {
            succeed(stack.program(tool("terragrunt")).args(call.split(' ')));
        }
    };
    race(1000 * scale, rounds(15, scale), "plan, show, apply and plan by hand", by_hand);
    race(10 * scale, 15, "Terragrunt's plan and apply", terragrunt);
}

/// In turns, each on a new, initialised stack.
fn race(resources: usize, rounds: usize, name: &str, peer: impl Fn(&Sandbox)) {
    let new_stack = || {
        let stack = Sandbox::new()
            .with_env("SPRAG_ENGINE", tool("tofu"))
            .with_env("TG_TF_PATH", tool("tofu"));
        let block = format!(
            "resource \"terraform_data\" \"a\" {{\n count = {resources}\n input = count.index\n}}"
        );
        stack.write("main.tf", block).write("terragrunt.hcl", "");
        succeed(stack.program(tool("terragrunt")).arg("init"));
        stack.run("doctor").exits(0);
        stack
    };
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let (first, second) = (new_stack(), new_stack());
        ours.push(timed(|| drop(first.run("apply --yes").exits(0).says("is verified"))));
        theirs.push(timed(|| peer(&second)));
    }
    let (ours, theirs) = (median(ours), median(theirs));
    let ratio = ours.div_duration_f64(theirs);
    println!(
        "{resources} resources: sprag apply {ours:.2?}; {name} {theirs:.2?}; {ratio:.2}x; median of {rounds}"
    );
}

fn succeed(command: &mut Command) {
    Outcome::from(command.output().unwrap()).exits(0);
}

pub fn check(scale: usize) {
    let (user, resources) = (Sandbox::new(), 10_000 * scale);
    let policy = "package main\ndeny contains c.address if {\n some c in input.resource_changes\n \"delete\" in c.change.actions\n}";
    user.write("policy/main.rego", policy);
    let megabytes = write_plan(&user, resources) as f64 / 1e6;
    let (mut sprag, mut conftest) =
        (user.command("check plan.json --protect *"), user.program(tool("conftest")));
    conftest.args(["test", "plan.json"]);
    let rounds = rounds(5, scale);
    let [ours, theirs] = [&mut sprag, &mut conftest].map(|command| {
        (median((0..rounds).map(|_| timed(|| succeed(command))).collect()), peak_of(command))
    });
    println!(
        "{resources} resources, {megabytes:.0} MB: sprag check {:.2?} in {:.0} MB; conftest {:.2?} in {:.0} MB; {:.1}x; median of {rounds}",
        ours.0,
        ours.1,
        theirs.0,
        theirs.1,
        theirs.0.div_duration_f64(ours.0)
    );
}

/// The engine's own JSON for one resource with 50 attributes, repeated. Gives the file's size.
fn write_plan(user: &Sandbox, resources: usize) -> u64 {
    let input = Map::from_iter(
        (0..50).map(|n| (format!("attribute_{n}"), json!(format!("value-of-number-{n}")))),
    );
    user.write(
        "main.tf.json",
        json!({ "resource": { "terraform_data": { "a": { "count": 1, "input": input } } } })
            .to_string(),
    );
    succeed(user.program(tool("tofu")).args(["plan", "-out=plan"]));
    let mut plan =
        Outcome::from(user.program(tool("tofu")).args(["show", "-json", "plan"]).output().unwrap())
            .json();
    let lists = ["/planned_values/root_module/resources", "/resource_changes"];
    let samples =
        lists.map(|list| std::mem::replace(&mut plan.pointer_mut(list).unwrap()[0], json!("@")));
    let (text, path) = (plan.to_string(), user.dir.join("plan.json"));
    let mut file = std::io::BufWriter::new(std::fs::File::create(&path).unwrap());
    for (part, sample) in
        text.split("\"@\"").zip(samples.iter().map(Value::to_string).map(Some).chain([None]))
    {
        let copies = sample
            .iter()
            .flat_map(|one| (0..resources).map(|n| one.replace("a[0]", &format!("a[{n}]"))));
        write!(file, "{part}{}", Vec::from_iter(copies).join(",")).unwrap();
    }
    file.into_inner().unwrap().metadata().unwrap().len()
}

fn peak_of(command: &mut Command) -> f64 {
    let (mut child, mut peak) = (command.stdout(Stdio::null()).spawn().unwrap(), 0.0);
    while let Some(so_far) = peak_megabytes(child.id()) {
        peak = so_far;
        std::thread::sleep(Duration::from_micros(200));
    }
    assert!(child.wait().unwrap().success());
    peak
}

pub fn status(scale: usize) {
    const WRITERS: usize = 64;
    let user = Sandbox::new().with_env("SPRAG_ENGINE", tool("tofu"));
    user.write("main.tf", "resource \"terraform_data\" \"a\" {}");
    let stack = user.json(0, "apply --yes")["stack"].take();
    let measure = || {
        median(
            (0..101)
                .map(|_| timed(|| drop(user.run("status").exits(0).says("is verified"))))
                .collect(),
        )
    };
    let short = measure();

    // Real records, all on this one stack's chain: each freeze gives another reason.
    let (mut server, records) = (Server::start_with(&user, "--log-level error"), 1_000_000 * scale);
    let (url, token) = (
        format!("{}/v1/stacks/freeze", server.url()),
        format!("Bearer {}", server.token("operator")),
    );
    std::thread::scope(|scope| {
        for writer in 0..WRITERS {
            let (url, token, stack) = (&url, &token, &stack);
            scope.spawn(move || {
                let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
                for n in 0..records / WRITERS {
                    let call =
                        json!({ "stack": stack, "frozen": true, "why": format!("{writer}-{n}") });
                    agent
                        .post(url)
                        .header("Authorization", token)
                        .send_json(call)
                        .unwrap()
                        .body_mut()
                        .read_to_vec()
                        .unwrap();
                }
            });
        }
    });
    server.signal(rustix::process::Signal::TERM);
    server.wait();
    let length = user.json(0, "log -n 1")["records"][0]["generation"].take();
    println!(
        "sprag status: {:.2?} on {length} records; {short:.2?} on 4; median of 101",
        measure()
    );
}
