//! Running a command for as long as a slot is held, and no longer.
//!
//! Times count from when a request was sent, which is before the witness starts its own count.
//! The lease is renewed after a third of its TTL. Failing that, the command is asked to stop at
//! seven tenths (later, for long TTLs) and killed at nine tenths.

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};

use super::{Client, Record};
use crate::error::{Class, Context, Error, Result};
use crate::process::text::shell_word;
use crate::process::watchdog::{Deadline, Watched};
use crate::process::{ProcessId, user_at_host};
use crate::record::random_hex;

const SHORTEST_TTL: Duration = Duration::from_secs(1);
const LONGEST_GRACE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(crate) struct Runner {
    client: Client,
    slot: String,
    holder: String,
    ttl: Duration,
}

impl Runner {
    /// `label` starts the holder's name, and the rest makes that name unique.
    pub(crate) fn new(
        client: Client,
        slot: &str,
        label: Option<String>,
        ttl: Duration,
    ) -> Result<Self> {
        if ttl < SHORTEST_TTL {
            return Err(Error::invalid("invalid_ttl", "a command needs a TTL of a second or more"));
        }
        let label = label.unwrap_or_else(user_at_host);
        let holder = format!("{label}/{}-{}", ProcessId::current().pid, random_hex::<6>());
        Ok(Self { client, slot: slot.to_owned(), holder, ttl })
    }

    /// Runs `command` under the lease and returns its exit code. `say` is told what is worth
    /// knowing meanwhile.
    pub(crate) fn run(&self, command: &[OsString], wait: bool, say: fn(String)) -> Result<u8> {
        let (record, deadline) = self.acquire(wait, say)?;
        let ended = self.supervise(command, &record, deadline);
        if let (Err(error), Ok(_)) = (self.hurried().release(&self.slot, &self.holder), &ended) {
            say(format!("The lease is left to lapse: {error}"));
        }
        ended
    }

    /// A client that gives up on a request in time to try another.
    fn hurried(&self) -> Client {
        self.client.clone().with_time_limit((self.ttl / 3).min(Duration::from_secs(10)))
    }

    fn deadline(&self) -> Deadline {
        Deadline::after(self.ttl * 9 / 10)
    }

    fn grace(&self) -> Duration {
        (self.ttl / 5).min(LONGEST_GRACE)
    }

    fn acquire(&self, wait: bool, say: fn(String)) -> Result<(Record, Deadline)> {
        let attempt = || {
            let deadline = self.deadline();
            let record = self.client.acquire(&self.slot, &self.holder, self.ttl)?;
            if deadline.remaining() <= self.grace() {
                let message = "the witness took most of the TTL to answer";
                return Err(Error::unavailable("server_unavailable", message)
                    .with_hint("choose a longer --ttl"));
            }
            Ok((record, deadline))
        };
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_millis(500))
            .with_jitter()
            .without_max_times();
        let mut last_obstacle = String::new();
        attempt
            .retry(pauses)
            .when(|error| wait && matches!(error.class(), Class::Busy | Class::Unavailable))
            .notify(|error, _| {
                if std::mem::replace(&mut last_obstacle, error.code().into()) != error.code() {
                    say(format!("Waiting: {error}"));
                }
            })
            .call()
    }

    fn supervise(&self, command: &[OsString], record: &Record, deadline: Deadline) -> Result<u8> {
        // Where the witness has no tenures, the generation at acquisition rises just as well.
        let tenure = record.tenure.unwrap_or(record.generation).to_string();
        let env = [
            ("SPRAG_LEASE_SLOT", &*self.slot),
            ("SPRAG_LEASE_HOLDER", &*self.holder),
            ("SPRAG_LEASE_TENURE", &*tenure),
        ];
        let (_running, stopped) = mpsc::channel();
        let renewals = self.start_renewing(stopped)?;
        let mut watched = Watched::start(command, &env, deadline, self.grace())?;

        let mut trouble = None;
        let code = loop {
            if let Some(code) = watched.poll()? {
                break code;
            }
            match renewals.recv_timeout(POLL) {
                Ok(Ok(deadline)) if watched.extend(deadline) => trouble = None,
                Ok(Ok(_)) | Err(_) => {}
                Ok(Err(error)) => {
                    if matches!(error.class(), Class::Busy | Class::Refused) {
                        watched.stop();
                    }
                    trouble = Some(error);
                }
            }
        };
        if !watched.was_cut_short() {
            return Ok(code);
        }
        let why = trouble.map_or("it was not renewed in time".into(), |error| error.to_string());
        let slot = shell_word(&self.slot);
        Err(Error::unverified(
            "lease_lost",
            format!(
                "the command was stopped, because the lease on {slot} could not be kept: {why}"
            ),
        )
        .with_hint(format!(
            "check what it left half done; `sprag lease get {slot}` shows the holder"
        )))
    }

    /// Renews on a thread of its own, so that a request that hangs holds nothing else up.
    fn start_renewing(&self, stopped: Receiver<()>) -> Result<Receiver<Result<Deadline>>> {
        let (runner, (report, renewals)) = (self.clone(), mpsc::channel());
        let renew = move || {
            let (client, ttl) = (runner.hurried(), runner.ttl);
            let mut pause = ttl / 3;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let deadline = runner.deadline();
                let renewed = client.renew(&runner.slot, &runner.holder, ttl);
                pause =
                    if renewed.is_ok() { ttl / 3 } else { (ttl / 20).min(Duration::from_secs(1)) };
                let _ = report.send(renewed.map(|_| deadline));
            }
        };
        std::thread::Builder::new().spawn(renew).or_failed("start renewing the lease")?;
        Ok(renewals)
    }
}
