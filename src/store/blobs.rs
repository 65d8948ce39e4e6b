//! Opaque content in numbered parts: what travels between runners and is deleted afterwards.
//! It holds secrets, so it is encrypted at rest (see [`super::keys`]).

use super::Tx;
use super::sql::params;
use crate::error::Result;

impl Tx<'_> {
    pub(crate) fn put_blob(&self, name: &str, part: i64, content: &[u8]) -> Result<()> {
        self.execute(
            "INSERT INTO blobs (name, part, content) VALUES ($1, $2, $3)
             ON CONFLICT (name, part) DO UPDATE SET content = excluded.content",
            params![name, part, &*self.encrypt(&place(name, part), content)?],
        )
    }

    /// Up to `limit` parts in order, from part `first` on.
    pub(crate) fn blob_parts(&self, name: &str, first: i64, limit: i64) -> Result<Vec<Vec<u8>>> {
        let statement =
            "SELECT part, content FROM blobs WHERE name = $1 AND part >= $2 ORDER BY part LIMIT $3";
        let rows = self.query(statement, params![name, first, limit])?.into_iter();
        rows.map(|mut row| self.decrypt(&place(name, row.integer()?), &row.bytes()?)).collect()
    }

    /// Deletes every blob whose name starts with `prefix`.
    pub(crate) fn delete_blobs(&self, prefix: &str) -> Result<()> {
        let end = format!("{prefix}{}", char::MAX);
        self.execute("DELETE FROM blobs WHERE name >= $1 AND name < $2", params![prefix, &*end])
    }
}

fn place(name: &str, part: i64) -> String {
    format!("part {part} of {name}")
}
