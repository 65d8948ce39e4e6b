//! Files that the engine must see in the user's directory, for as short a time as possible.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::error::{Context, Result};
use crate::process::{files, session};
use crate::record::random_hex;

const PREFIX: &str = "sprag_generated_";

pub(super) fn is_generated(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// Keeps one sprag's generated files out of another's plan in the same directory.
pub(crate) struct DirLock {
    _held: File,
}

impl DirLock {
    /// For running the engine on the user's files alone.
    pub(crate) fn shared(dir: &Path) -> Result<Self> {
        Self::take(dir, File::lock_shared)
    }

    fn take(dir: &Path, lock: fn(&File) -> std::io::Result<()>) -> Result<Self> {
        let doing = format!("read {}", dir.display());
        let held = File::open(dir).or_failed(&doing)?;
        // Some network file systems have no locks on directories.
        if lock(&held).is_ok() {
            // Nobody is generating, so these are left from a power cut.
            for entry in std::fs::read_dir(dir).or_failed(&doing)?.flatten() {
                if is_generated(&entry.file_name().to_string_lossy()) {
                    let _ = std::fs::remove_file(entry.path());
                }
            }
        }
        Ok(Self { _held: held })
    }
}

/// A generated file. It is removed when this is dropped, or when this process is killed.
pub(crate) struct Generated {
    path: PathBuf,
    janitor: Child,
    _lock: DirLock,
}

impl Generated {
    /// `ending` decides how the engine reads the file, as in `override.tf.json`.
    pub(crate) fn write(dir: &Path, ending: &str, content: &str) -> Result<Self> {
        let lock = DirLock::take(dir, File::lock)?;
        let path = dir.join(format!("{PREFIX}{}_{ending}", random_hex::<4>()));
        let mut janitor = Command::new("/bin/sh");
        janitor.args(["-c", r#"read -r _; PATH=/usr/bin:/bin:$PATH rm -f -- "$0""#]).arg(&path);
        janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let janitor = session::detach(&mut janitor).spawn().or_failed("start /bin/sh")?;
        let generated = Self { path, janitor, _lock: lock };
        std::io::Write::write_all(&mut files::create_private(&generated.path)?, content.as_bytes())
            .or_failed(format_args!("write {}", generated.path.display()))?;
        Ok(generated)
    }
}

impl Drop for Generated {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
        // Waiting closes its standard input first, which is its signal.
        let _ = self.janitor.wait();
    }
}
