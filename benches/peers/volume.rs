//! Hold, adopt and attach on a small tree and on a large one, beside `rsync -a` of each.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::support::{Outcome, Sandbox, tool};
use crate::{median, timed};

const ROUNDS: usize = 15;
const FILES_PER_DIRECTORY: usize = 1000;

/// `SPRAG_BENCH_FILES` sets the size of the large tree, for a disk that has too few inodes.
pub fn run(scale: usize) {
    let large =
        std::env::var("SPRAG_BENCH_FILES").map_or(1_000_000 * scale, |n| n.parse().unwrap());
    let trees = [10, large].map(|files| {
        let sandbox = Sandbox::new();
        plant(&sandbox.dir.join("data"), files);
        (files, sandbox)
    });
    rustix::fs::sync();

    // In turns, so that a drift of the machine falls on both alike.
    let mut samples = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        for ((_, sandbox), samples) in trees.iter().zip(&mut samples) {
            samples.push(hand_over(sandbox, &format!("v{round}")));
        }
    }
    let handoffs = samples.map(median);

    println!("{:>10}  {:>24}  {:>12}", "files", "hold + adopt + attach", "rsync -a");
    for ((files, sandbox), handoff) in trees.iter().zip(handoffs) {
        let mut rsync = sandbox.program(tool("rsync"));
        rsync.args(["-a", "data/", "copy/"]);
        let copy = timed(|| drop(Outcome::from(rsync.output().unwrap()).exits(0)));
        println!("{files:>10}  {handoff:>24.1?}  {copy:>12.1?}");
    }
    let growth = handoffs[1].div_duration_f64(handoffs[0]);
    println!("{large} files take {growth:.2}× as long as 10 (goal: within 2×); median of {ROUNDS}");
}

fn plant(root: &Path, files: usize) {
    for number in 0..files {
        let dir = root.join((number / FILES_PER_DIRECTORY).to_string());
        if number % FILES_PER_DIRECTORY == 0 {
            fs::create_dir_all(&dir).unwrap();
        }
        fs::write(dir.join(number.to_string()), number.to_le_bytes()).unwrap();
    }
}

/// Times one handoff of `data`, and then moves the tree back for the next.
fn hand_over(sandbox: &Sandbox, name: &str) -> Duration {
    let (data, mount) = (sandbox.dir.join("data"), sandbox.outside("mount"));
    let prepare =
        format!("volume prepare {name} --source data --service s --mount '{}'", mount.display());
    sandbox.run(&prepare).exits(0);
    let took = timed(|| {
        sandbox.run(&format!("volume hold {name}")).exits(0);
        sandbox.run(&format!("volume adopt {name}")).exits(0);
        sandbox.run(&format!("volume attach {name} -- true")).exits(0);
    });
    let shown = sandbox.json(0, &format!("volume show {name}"));
    fs::remove_file(&data).unwrap();
    fs::rename(shown["path"].as_str().unwrap(), &data).unwrap();
    took
}
