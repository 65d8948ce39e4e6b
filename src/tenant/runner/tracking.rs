//! The table in a tenant's own database that says which scripts it has committed. It, and not
//! sprag's store, is the truth about that, since only it can commit together with a script.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::record::Timestamp;
use crate::tenant::blueprint::sql::quote;
use crate::tenant::blueprint::{SEED_PREFIX, Script, version_of};
use crate::tenant::provider::{Mark, NO_TABLE, Row, Session, Tracked, column};
use crate::tenant::records::{Migrated, MigrationRuling};
use crate::tenant::scope::Scope;

pub(super) const EDITED: &str = "migration_edited";

#[derive(Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
enum State {
    Applied,
    /// It was there before sprag adopted the database.
    Baseline,
    /// A seed that wrote no row, and so may be corrected and run again.
    Empty,
    /// It runs outside a transaction, and is not known to have finished.
    Started,
}

struct Entry {
    checksum: String,
    state: State,
    operation: String,
}

/// The rows of the tracking table.
#[derive(Default)]
pub(super) struct History(BTreeMap<String, Entry>);

impl History {
    fn from_rows(rows: &[Row]) -> Self {
        let entry = |row: &Row| Entry {
            checksum: column(row, "checksum").into(),
            state: column(row, "state").parse().unwrap_or(State::Started),
            operation: column(row, "operation").into(),
        };
        Self(rows.iter().map(|row| (column(row, "name").into(), entry(row))).collect())
    }

    pub(super) fn has(&self, script: &Script) -> bool {
        let entry = self.0.get(&script.name);
        entry.is_some_and(|entry| {
            entry.state != State::Started && entry.checksum == *script.checksum
        })
    }

    pub(super) fn wrote_nothing(&self, seed: &Script) -> bool {
        self.0.get(&seed.name).is_some_and(|entry| entry.state == State::Empty)
    }

    pub(super) fn version(&self, migrations: &[Script]) -> Option<Migrated> {
        version_of(migrations.iter().filter(|script| self.has(script)))
    }

    pub(super) fn was_adopted(&self) -> bool {
        self.0.values().any(|entry| entry.state == State::Baseline)
    }

    pub(super) fn refuse_edits<'a>(&self, all: impl IntoIterator<Item = &'a Script>) -> Result<()> {
        let edited = |script: &&Script| {
            self.0.get(&script.name).is_some_and(|entry| {
                matches!(entry.state, State::Applied | State::Baseline) && !self.has(script)
            })
        };
        let Some(name) = all.into_iter().find(edited).map(Script::file_name) else { return Ok(()) };
        let message = format!("{name} was edited after it was applied: its checksum has changed");
        Err(Error::refused(EDITED, message)
            .with_hint(format!("restore {name}, put the change in a new file, and run this again")))
    }

    /// A file that was renamed would otherwise run twice.
    pub(super) fn refuse_strangers(&self, migrations: &[Script]) -> Result<()> {
        let known = |name: &String| migrations.binary_search_by(|each| each.name.cmp(name)).is_ok();
        let stranger = self.0.keys().find(|name| !name.starts_with(SEED_PREFIX) && !known(name));
        let Some(name) = stranger else { return Ok(()) };
        let message = format!("the database has the migration {name}, and there is no such file");
        Err(Error::refused("migration_missing", message)
            .with_hint("update this checkout, or give the file its old name back; then retry"))
    }
}

/// A session, and what its tracking table is known to hold.
pub(super) struct Tracker {
    pub session: Box<dyn Session>,
    pub history: History,
    table: String,
    exists: bool,
}

impl Tracker {
    /// Only reads: the table is made with the first row that it needs.
    pub(super) fn open(scope: &Scope, session: Box<dyn Session>) -> Result<Self> {
        let table = format!("{}_sprag_migrations", session.schema());
        let mut tracker = Self { session, history: History::default(), table, exists: true };
        match tracker.ask(scope, Vec::new()) {
            Err(error) if error.code() == NO_TABLE => Ok(Self { exists: false, ..tracker }),
            read => read.map(|_| tracker),
        }
    }

    /// Runs queries, and in the same request reads the history afresh.
    pub(super) fn ask(&mut self, scope: &Scope, mut queries: Vec<String>) -> Result<Vec<Vec<Row>>> {
        if self.exists {
            queries.push(format!("SELECT name, checksum, state, operation FROM {}", self.table));
        } else if queries.is_empty() {
            return Ok(Vec::new());
        }
        let mut answers = self.session.run(scope, &queries)?;
        if self.exists {
            self.history = History::from_rows(&answers.pop().unwrap_or_default());
        }
        Ok(answers)
    }

    /// Applies those of `scripts` that are not there yet, and says how many that were.
    pub(super) fn catch_up(&mut self, scope: &Scope, scripts: &[Script]) -> Result<usize> {
        let due: Vec<_> = scripts.iter().filter(|script| !self.history.has(script)).collect();
        if due.len() > 1 && due.iter().all(|script| self.is_plain(script)) {
            let mut all: Vec<_> = due.iter().map(|script| self.tracked(scope, script)).collect();
            all[1..].iter_mut().for_each(|later| later.before.retain(|sql| *sql != self.create()));
            if self.session.apply_together(scope, &all)? {
                due.iter().for_each(|script| self.note(scope, script, State::Applied));
                return Ok(due.len());
            }
        }
        for script in &due {
            self.apply(scope, script).map_err(|error| error.within(script.file_name()))?;
        }
        Ok(due.len())
    }

    fn is_plain(&self, script: &Script) -> bool {
        script.transactional && !self.history.0.contains_key(&script.name)
    }

    fn apply(&mut self, scope: &Scope, script: &Script) -> Result<()> {
        let intent = scope.tenant.operation.as_ref().map(|operation| &operation.intent);
        let ruling = intent.and_then(|intent| intent.ruling.as_ref());
        let is_it = |name: &str| name == script.file_name();
        let in_doubt = self.history.0.get(&script.name).filter(|row| row.state == State::Started);
        // A ruling is about what earlier operations left, never about its own rerun.
        match in_doubt.map(|row| ruling.filter(|_| row.operation != scope.operation())) {
            Some(Some(MigrationRuling::Applied(name))) if is_it(name) => {
                return self.record(scope, &[script], State::Applied);
            }
            Some(Some(MigrationRuling::Rerun(name))) if is_it(name) => {}
            Some(_) => return Err(needs_a_person(scope, script, "it did not finish")),
            None => {}
        }
        if script.transactional {
            self.session.apply(scope, &self.tracked(scope, script))?;
            self.note(scope, script, State::Applied);
            return Ok(());
        }
        self.record(scope, &[script], State::Started)?;
        let ran = self.session.run(scope, &Vec::from_iter(script.bind(scope.id())));
        ran.map_err(|cause| needs_a_person(scope, script, &cause.to_string()))?;
        self.record(scope, &[script], State::Applied)
    }

    /// The row goes in first. Its primary key then stops a rival, or a repeat whose first try is
    /// still in flight, before the script runs again.
    fn tracked<'a>(&self, scope: &Scope, script: &'a Script) -> Tracked<'a> {
        if !script.is_seed() {
            let before = self.write(scope, script, &quote(&State::Applied.to_string()));
            return Tracked { script, before, after: None };
        }
        // The row holds a count of writes for the moment, to tell afterwards if the seed made any.
        let (table, name, count) = (&self.table, quote(&script.name), self.session.write_counter());
        let mut before = self.write(scope, script, "''");
        before.push(format!(
            "UPDATE {table} SET state = CAST({count} + 1 AS TEXT) WHERE name = {name}"
        ));
        let after = format!(
            "UPDATE {table} SET state = CASE state WHEN CAST({count} AS TEXT) THEN '{}' ELSE '{}' END
             WHERE name = {name}",
            State::Empty,
            State::Applied
        );
        Tracked { script, before, after: Some(after) }
    }

    fn create(&self) -> String {
        format!(
            "CREATE TABLE IF NOT EXISTS {} (name TEXT NOT NULL PRIMARY KEY, checksum TEXT NOT NULL, \
             state TEXT NOT NULL, operation TEXT NOT NULL, applied_at TEXT NOT NULL)",
            self.table
        )
    }

    /// Statements that give a script its row, and fail if another has changed that row meanwhile.
    fn write(&self, scope: &Scope, script: &Script, state: &str) -> Vec<String> {
        let (table, name) = (&self.table, quote(&script.name));
        let seen = self.history.0.get(&script.name).map(|entry| {
            let (checksum, operation) = (quote(&entry.checksum), quote(&entry.operation));
            format!(
                "DELETE FROM {table} WHERE name = {name} AND checksum = {checksum} AND operation = {operation}"
            )
        });
        let [checksum, operation, now] =
            [&*script.checksum, scope.operation(), &Timestamp::now().to_string()].map(quote);
        let insert = format!(
            "INSERT INTO {table} (name, checksum, state, operation, applied_at)
             VALUES ({name}, {checksum}, {state}, {operation}, {now})"
        );
        (!self.exists).then(|| self.create()).into_iter().chain(seen).chain([insert]).collect()
    }

    fn record(&mut self, scope: &Scope, scripts: &[&Script], state: State) -> Result<()> {
        self.record_with(scope, Vec::new(), scripts, state)
    }

    fn record_with(
        &mut self,
        scope: &Scope,
        mut statements: Vec<String>,
        scripts: &[&Script],
        state: State,
    ) -> Result<()> {
        let quoted = quote(&state.to_string());
        statements.extend(scripts.iter().flat_map(|script| self.write(scope, script, &quoted)));
        if !statements.is_empty() {
            self.session.transact(scope, &statements)?;
        }
        scripts.iter().for_each(|script| self.note(scope, script, state));
        Ok(())
    }

    fn note(&mut self, scope: &Scope, script: &Script, state: State) {
        let (checksum, operation) = (script.checksum.to_string(), scope.operation().into());
        self.history.0.insert(script.name.clone(), Entry { checksum, state, operation });
        self.exists = true;
    }

    /// Records scripts as there already, without running them. With `claim`, the same transaction
    /// marks the database as this tenant's.
    pub(super) fn baseline<'a>(
        &mut self,
        scope: &Scope,
        scripts: impl IntoIterator<Item = &'a Script>,
        claim: bool,
    ) -> Result<()> {
        let untracked = |script: &&Script| !self.history.0.contains_key(&script.name);
        let scripts: Vec<_> = scripts.into_iter().filter(untracked).collect();
        let mark = if claim { Mark::write(scope, self.session.schema())? } else { Vec::new() };
        self.record_with(scope, mark, &scripts, State::Baseline)
    }
}

fn needs_a_person(scope: &Scope, script: &Script, cause: &str) -> Error {
    let name = crate::process::text::shell_word(script.file_name());
    let message = format!("{cause}; it runs outside a transaction, so it may be half applied");
    Error::failed("migration_in_doubt", message).with_hint(format!(
        "look at the database. If the file is complete: `sprag tenant retry {id} --applied {name}`. \
         Otherwise undo what it left (such as an invalid index), and run \
         `sprag tenant retry {id} --rerun {name}`",
        id = scope.id()
    ))
}
