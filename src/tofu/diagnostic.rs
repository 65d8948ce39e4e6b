//! A diagnostic from the event stream, written out as the engine itself would.

use std::fmt;

use serde::Deserialize;

use super::Address;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Diagnostic {
    severity: String,
    summary: String,
    detail: String,
    pub address: Option<Address>,
    range: Option<Range>,
    snippet: Option<Snippet>,
}

#[derive(Debug, Deserialize)]
struct Range {
    filename: String,
    start: Position,
}

#[derive(Debug, Deserialize)]
struct Position {
    line: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Snippet {
    context: Option<String>,
    code: String,
    start_line: u64,
    values: Vec<Explained>,
}

#[derive(Debug, Deserialize)]
struct Explained {
    traversal: String,
    statement: String,
}

impl Diagnostic {
    pub(super) fn is_error(&self) -> bool {
        self.severity == "error"
    }

    /// The provider died or was given up on, so the error says nothing about the effect.
    pub(super) fn is_no_answer(&self) -> bool {
        ["Plugin did not respond", "Request cancelled", "Plugin error"].contains(&&*self.summary)
    }

    pub(super) fn is_cut_provisioner(&self) -> bool {
        self.summary.ends_with("provisioner error") && self.detail.contains("signal: ")
    }

    pub(super) fn is_unsaved_state(&self) -> bool {
        let summary = self.summary.to_lowercase();
        summary.contains("state")
            && ["save", "saving", "persist"].iter().any(|w| summary.contains(w))
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.is_error() { "Error" } else { "Warning" };
        writeln!(f, "\n{severity}: {}\n", self.summary)?;
        if let Some(address) = &self.address {
            writeln!(f, "  with {address},")?;
        }
        if let Some(Range { filename, start }) = &self.range {
            let context = self.snippet.as_ref().and_then(|snippet| snippet.context.as_ref());
            let context = context.map(|context| format!(", in {context}")).unwrap_or_default();
            writeln!(f, "  on {filename} line {}{context}:", start.line)?;
            if let Some(snippet) = &self.snippet {
                for (offset, code) in snippet.code.lines().enumerate() {
                    writeln!(f, "{:>4}: {code}", snippet.start_line.saturating_add(offset as u64))?;
                }
                for Explained { traversal, statement } in &snippet.values {
                    writeln!(f, "    │ {traversal} {statement}")?;
                }
            }
            writeln!(f)?;
        }
        f.write_str(&self.detail)
    }
}
