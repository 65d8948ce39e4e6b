//! Tenant ids from a file: a plain list, or CSV as spreadsheets save it.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use super::records::TenantId;
use crate::error::{Context, Error, Result};
use crate::process::text;

const LIMIT_MIB: u64 = 32;

/// How far down a header may be, below titles and notes.
const HEADER_WITHIN: usize = 20;

/// Headers of a column of ids, reduced to their letters, the surest first.
const ID_HEADERS: [&[&str]; 3] = [
    &["tenantid", "tenantids"],
    &["id", "ids", "tenant", "tenants", "slug", "tenantslug"],
    &["customerid", "accountid", "orgid", "customer", "customers", "tenantname", "name"],
];

struct Line {
    number: u64,
    cells: Vec<String>,
}

impl Line {
    fn filled(&self) -> impl Iterator<Item = &String> {
        self.cells.iter().filter(|cell| !cell.is_empty())
    }
}

/// Reads the ids in `column` (a header, or a number from 1), or else in the column that is
/// plainly theirs.
pub(crate) fn read(file: &Path, column: Option<&str>) -> Result<Vec<TenantId>> {
    let (what, mut bytes) = (file.display(), Vec::new());
    let read = text::open(file)?.take((LIMIT_MIB << 20) + 1).read_to_end(&mut bytes);
    if read.or_invalid("bad_file", format_args!("cannot read {what}"))? as u64 > LIMIT_MIB << 20 {
        return Err(Error::invalid("too_large", format!("{what} is over {LIMIT_MIB} MiB"))
            .with_hint("split it into several files"));
    }
    // Ids are ASCII, so the encoding of the other columns does not matter.
    parse(&String::from_utf8_lossy(&bytes), column).map_err(|error| error.within(what))
}

/// The first of each id, in order.
pub(crate) fn distinct(mut ids: Vec<TenantId>) -> Vec<TenantId> {
    let mut seen = HashSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    ids
}

fn parse(source: &str, column: Option<&str>) -> Result<Vec<TenantId>> {
    let lines = split(source)?;
    let (header, index) = match (column, &lines[..]) {
        (None, [only]) if only.filled().count() > 1 && header_column(only)?.is_none() => {
            return only.filled().map(|cell| id(only, cell)).collect();
        }
        (None, _) => guess_column(&lines)?,
        (Some(column), _) => choose_column(&lines, column)?,
    };
    let rows = &lines[header.map_or(0, |header| header + 1)..];
    // Files that were joined repeat their header.
    let rows =
        rows.iter().filter(|row| header.is_none_or(|header| lines[header].cells != row.cells));
    let width = header.map_or(usize::MAX, |header| lines[header].cells.len());
    let ids = rows.map(|row| match row.cells.iter().rposition(|cell| !cell.is_empty()) {
        Some(last) if last >= width => {
            Err(unclear(format!("line {} has more columns than the header", row.number)))
        }
        _ => id(row, row.cells.get(index).map_or("", |cell| cell)),
    });
    let ids = ids.collect::<Result<Vec<_>>>()?;
    if ids.is_empty() {
        return Err(
            Error::invalid("bad_file", "it holds no tenant ids").with_hint("list one a line")
        );
    }
    Ok(ids)
}

fn id(line: &Line, cell: &str) -> Result<TenantId> {
    cell.parse().map_err(|error: Error| error.within(format_args!("line {}", line.number)))
}

/// The lines that hold something, in cells.
fn split(source: &str) -> Result<Vec<Line>> {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let attempts = [b',', b';', b'\t', b'|'].map(|delimiter| {
        let mut reader = csv::ReaderBuilder::new();
        reader.has_headers(false).flexible(true).comment(Some(b'#')).delimiter(delimiter);
        reader
    });
    let sample = &source[..source.floor_char_boundary(64 << 10)];
    let splits = |reader: &&csv::ReaderBuilder| {
        let records = reader.from_reader(sample.as_bytes()).into_records().flatten();
        records.take(2 * HEADER_WITHIN).filter(|record| record.len() > 1).count()
    };
    let reader = attempts.iter().rev().max_by_key(splits).unwrap_or(&attempts[0]);
    let mut lines = Vec::new();
    for record in reader.from_reader(source.as_bytes()).into_records() {
        let record = record.or_invalid("bad_file", "it is not CSV")?;
        // The reader's position is before any blank lines and comments that it skipped.
        let (number, at) = record.position().map_or((0, 0), |at| (at.line(), at.byte() as usize));
        let skipped =
            source[at..].lines().take_while(|line| line.is_empty() || line.starts_with('#'));
        let number = number + skipped.count() as u64;
        let line = Line { number, cells: record.iter().map(clean).collect() };
        if line.filled().next().is_some_and(|first| !first.starts_with("sep=")) {
            // A quotation that is never closed would swallow the tenants after it.
            if source[at..].matches('"').take(2).count() == 1 && record.as_slice().contains('\n') {
                return Err(unclear(format!("the quotation on line {number} is never closed")));
            }
            lines.push(line);
        }
    }
    Ok(lines)
}

/// Without padding, visible or not, and the wrappers that keep a spreadsheet from seeing a number.
fn clean(cell: &str) -> String {
    let cell =
        cell.trim_matches(|c: char| c.is_whitespace() || "\u{200b}\u{feff}\u{1a}".contains(c));
    let quoted = cell.trim_start_matches('=').strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    quoted.unwrap_or(cell).trim_start_matches('\'').to_owned()
}

fn letters(header: &str) -> String {
    header.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn unclear(message: impl Into<String>) -> Error {
    Error::invalid("unclear_file", message)
        .with_hint("give it a header row with a column `id`, or name the column with --column")
}

/// The column of ids, if this line is a header.
fn header_column(line: &Line) -> Result<Option<usize>> {
    for names in ID_HEADERS {
        let named = |(_, cell): &(usize, &String)| names.contains(&&*letters(cell));
        match line.cells.iter().enumerate().filter(named).collect::<Vec<_>>()[..] {
            [] => {}
            [(index, _)] => return Ok(Some(index)),
            [(_, one), (_, other), ..] => {
                return Err(unclear(format!("the ids could be under `{one}` or `{other}`")));
            }
        }
    }
    Ok(None)
}

/// Which line is the header, if one is, and which column holds the ids.
fn guess_column(lines: &[Line]) -> Result<(Option<usize>, usize)> {
    let is_id = |cell: &String| cell.parse::<TenantId>().is_ok();
    let widest = lines.iter().map(|line| line.filled().count()).max().unwrap_or_default();
    for (position, line) in lines.iter().take(HEADER_WITHIN).enumerate() {
        let is_title = widest > 1 && line.filled().count() == 1;
        match header_column(line)? {
            Some(index) if !is_title => {
                // In `Tenants`, then `id`, the first is a title too.
                let next = lines.get(position + 1).filter(|_| widest == 1);
                let is_id_header = |next: &Line| {
                    next.filled().any(|cell| {
                        letters(cell).ends_with("id")
                            && header_column(next).is_ok_and(|it| it.is_some())
                    })
                };
                if !next.is_some_and(is_id_header) {
                    return Ok((Some(position), index));
                }
            }
            // Titles and notes are not ids, so after an id no header can come.
            None if !is_title && line.filled().next().is_some_and(is_id) => break,
            _ => {}
        }
    }
    let width = lines.iter().map(|line| line.cells.len()).max().unwrap_or_default();
    let used = |index: &usize| {
        lines.iter().any(|line| line.cells.get(*index).is_some_and(|cell| !cell.is_empty()))
    };
    match (0..width).filter(used).take(2).collect::<Vec<_>>()[..] {
        [] => Ok((None, 0)),
        [only] => Ok((None, only)),
        _ => Err(unclear("it has several columns, and no header says which holds the ids")),
    }
}

fn choose_column(lines: &[Line], column: &str) -> Result<(Option<usize>, usize)> {
    let mut top = lines.iter().take(HEADER_WITHIN).enumerate();
    if let Some(index) = column.parse::<usize>().ok().and_then(|number| number.checked_sub(1)) {
        let first = top.next().filter(|(_, line)| !matches!(header_column(line), Ok(None)));
        return Ok((first.map(|(position, _)| position), index));
    }
    let named = |line: &Line| line.cells.iter().position(|cell| letters(cell) == letters(column));
    top.find_map(|(position, line)| Some((Some(position), named(line)?)))
        .ok_or_else(|| unclear(format!("no header is named `{column}`")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(source: &str, column: Option<&str>) -> Result<String> {
        Ok(parse(source, column)?.iter().map(|id| &**id).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn lists_and_spreadsheets_give_the_same_ids() {
        for source in [
            "acme\n007",
            "# ours\r\n\r\n acme\u{a0}\r\n007\r\n",
            "acme\r007\r",
            "acme, 007\n",
            "acme,,\n007,,\n,,\n",
            "Tenant ID\nacme\n=\"007\"\n",
            "Tenants\nid\nacme\n'007\n",
            "sep=;\nName;ID\n\"Acme; Inc\";acme\nBond, J;007\n",
            "Customers,,\nExported today,,\n,,\nplan,tenant_id,id\npro,acme,1\nfree,007,2\n",
            "id\tnote\nacme\t\"two\nlines\"\nid\tnote\n007\n",
        ] {
            assert_eq!(ids(source, None).unwrap(), "acme 007", "{source:?}");
        }
        assert_eq!(ids("acme\nname\nid", None).unwrap(), "acme name id");
        assert_eq!(ids("Kunde,x\nacme,1", Some("kunde")).unwrap(), "acme");
        assert_eq!(ids("1,acme\n2,007", Some("2")).unwrap(), "acme 007");
    }

    proptest::proptest! {
        #[test]
        fn any_text_gives_ids_that_it_holds_or_is_refused(
            source in "(id|tenant|sep=|[a1é\u{feff},;|#='\" \t\r\n]){0,30}",
            column in proptest::option::of("id|[0-3]"),
        ) {
            for id in parse(&source, column.as_deref()).unwrap_or_default() {
                assert!(source.replace('"', "").contains(&*id));
            }
        }
    }

    #[test]
    fn what_is_unclear_is_refused_with_its_cause() {
        for (source, cause) in [
            ("acme,pro\nglobex,free", "several columns"),
            ("id,tenant\n1,acme", "`id` or `tenant`"),
            ("id\nacme\n\n# x\nAcme Inc", "line 5: \"Acme Inc\""),
            ("id,plan\nacme,pro\n,free", "line 3"),
            ("name,id\nAcme, inc,acme", "line 2 has more columns"),
            ("id,name\nacme,\"Acme\nglobex,Globex", "never closed"),
            ("id\n", "no tenant ids"),
        ] {
            let refusal = ids(source, None).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{source:?}: {refusal}");
        }
    }
}
