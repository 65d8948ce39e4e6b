//! A migration or a SQL seed, read from its file.

use std::path::Path;

use super::sql::{self, Dialect, Statement};
use crate::error::{Context, Error, Result};
use crate::process::text;
use crate::record::Digest;
use crate::tenant::records::TenantId;

const LIMIT_MIB: u64 = 64;

/// Other tools keep a migration's undoing in the same file, behind such a comment.
const DOWN_MARKS: [&str; 3] = ["+goose down", "migrate:down", "+migrate down"];

/// The tracking table tells seeds from migrations by this start of their names.
pub(in crate::tenant) const SEED_PREFIX: &str = "seed:";

pub(in crate::tenant) struct Script {
    pub name: String,
    pub checksum: Digest,
    pub statements: Vec<Statement>,
    pub transactional: bool,
}

impl Script {
    /// The `*.sql` files of a directory, in name order.
    pub(super) fn migrations(dir: &Path, dialect: Dialect) -> Result<Vec<Self>> {
        let what = format!("cannot read the migrations in {}", dir.display());
        let mut names = Vec::new();
        let entries = std::fs::read_dir(dir).or_invalid("bad_file", &what).map_err(|error| {
            error.with_hint("create that directory, or correct `migrations` in sprag.toml")
        })?;
        for entry in entries {
            let name = entry.or_invalid("bad_file", &what)?.file_name();
            let name = name.to_string_lossy();
            let lower = name.to_lowercase();
            if lower.ends_with(".sql") && !lower.ends_with(".down.sql") && !name.starts_with('.') {
                names.push(name.into_owned());
            }
        }
        if names.is_empty() {
            return Err(Error::invalid("no_migrations", format!("{what}: it has no *.sql file"))
                .with_hint("add one, or correct `migrations` in sprag.toml"));
        }
        names.sort();
        refuse_misleading_numbers(&names)?;
        names.into_iter().map(|name| Self::read(&dir.join(&name), name, dialect)).collect()
    }

    /// A seed is known by its file's name alone, so that moving the file does not run it again.
    pub(super) fn seed(file: &Path, dialect: Dialect) -> Result<Self> {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        Self::read(file, format!("{SEED_PREFIX}{name}"), dialect)
    }

    fn read(file: &Path, name: String, dialect: Dialect) -> Result<Self> {
        // The checksum must not change with the line endings of the checkout.
        let source = text::read(file, LIMIT_MIB)?;
        let source = source.replace(if source.contains('\n') { "\r\n" } else { "\r" }, "\n");
        Self::parse(name, &source, dialect).map_err(|cause| {
            Error::invalid("bad_sql", format!("{}: {cause}", file.display()))
                .with_hint("correct that file, then run this again")
        })
    }

    fn parse(name: String, source: &str, dialect: Dialect) -> Result<Self, String> {
        if source.contains('\0') {
            return Err("it holds a NUL byte; save it as UTF-8".into());
        }
        let sql::Parsed { mut statements, comments } = sql::parse(source, dialect)?;
        let remarks = comments.iter().filter_map(|comment| comment.strip_prefix("--"));
        let remarks = Vec::from_iter(remarks.map(|remark| remark.trim().to_lowercase()));
        let marked = |mark: &str| remarks.iter().any(|remark| remark.starts_with(mark));
        if let Some(mark) = DOWN_MARKS.into_iter().find(|mark| marked(mark)) {
            return Err(format!(
                "what follows `-- {mark}` would be run too; remove it, or name your tool with \
                 `migrations = {{ command = … }}`"
            ));
        }
        let transactional = !marked("sprag:no-transaction") && !marked("sprag: no-transaction");
        if transactional {
            // The file runs in a transaction with its tracking row, which it must not end early.
            statements.retain(|statement| !statement.is_transaction_boundary());
            if statements.iter().any(Statement::is_rollback) {
                return Err("it would roll back the transaction that it runs in".into());
            }
        }
        let checksum = Digest::of_bytes(source.trim_end().as_bytes());
        Ok(Self { name, checksum, statements, transactional })
    }

    pub(in crate::tenant) fn is_seed(&self) -> bool {
        self.name.starts_with(SEED_PREFIX)
    }

    pub(in crate::tenant) fn file_name(&self) -> &str {
        self.name.trim_start_matches(SEED_PREFIX)
    }

    pub(in crate::tenant) fn bind(&self, tenant: &TenantId) -> impl Iterator<Item = String> {
        self.statements.iter().map(|statement| statement.bind(tenant))
    }
}

/// By name `10_b.sql` comes before `2_a.sql`, which its author is unlikely to have meant.
fn refuse_misleading_numbers(sorted: &[String]) -> Result<()> {
    fn numbered(name: &str) -> Option<(&str, u128)> {
        let (prefix, rest) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
        Some((prefix, rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?))
    }
    let misleads = |[first, next]: &&[String; 2]| match (numbered(first), numbered(next)) {
        (Some(first), Some(next)) => first.0 == next.0 && first.1 > next.1,
        _ => false,
    };
    let Some([first, next]) = sorted.array_windows().find(misleads) else { return Ok(()) };
    let message = format!("migrations run in name order, which puts {first} before {next}");
    Err(Error::invalid("migration_order", message).with_hint(
        "pad the numbers with zeros; if some are applied, name the new file to sort last (90_, 91_)",
    ))
}
