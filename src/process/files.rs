//! Files that only their owner can read, and that survive a power cut whole or not at all.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::error::{Context, Result};

/// Creates a directory and its parents with mode 0700.
pub(crate) fn create_private_dir(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    create_private_dir(parent(path))?;
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.and_then(|()| sync_parent(path)).or_failed(format_args!("create {}", path.display()))
}

/// Opens an empty file with mode 0600, for reading and writing.
pub(crate) fn create_private(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    let file = options.read(true).write(true).create(true).truncate(true).mode(0o600).open(path);
    file.or_failed(format_args!("create {}", path.display()))
}

/// Replaces a file durably: a reader sees the old content or the new, never a part.
pub(crate) fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let placed = stage(path, content).and_then(|staged| Ok(staged.persist(path)?));
    placed.and_then(|_| sync_parent(path)).or_failed(format_args!("write {}", path.display()))
}

/// Like [`replace`], but of several racing writers the first one wins.
pub(crate) fn create_once(path: &Path, content: &[u8]) -> Result<()> {
    match stage(path, content).and_then(|staged| Ok(staged.persist_noclobber(path)?)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        placed => placed.and_then(|_| sync_parent(path)),
    }
    .or_failed(format_args!("write {}", path.display()))
}

pub(crate) fn replace_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, &serde_json::to_vec(value).or_failed("encode JSON")?)
}

/// `None` if there is no such file.
pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        content => content.map(Some).or_failed(format_args!("read {}", path.display())),
    }
}

/// Reads a JSON file that a program wrote; `None` if there is no such file.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = read(path)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
    parsed.or_failed(format_args!("read {}", path.display()))
}

/// Makes the creation, renaming or removal of `path` durable.
pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}

/// Sets disk space aside for a file without changing its length, so that writes up to `bytes`
/// cannot meet a full disk. Does nothing on file systems that cannot promise that.
pub(crate) fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes) {
        Ok(()) | Err(rustix::io::Errno::OPNOTSUPP) => {}
        Err(error) => return Err(error.into()),
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (file, bytes);
    Ok(())
}

/// A file with this content and no name. On Linux nobody can change it any more.
pub(crate) fn frozen(content: &[u8]) -> Result<File> {
    let freeze = || -> io::Result<File> {
        #[cfg(target_os = "linux")]
        let mut file = {
            use rustix::fs::{MemfdFlags, memfd_create};
            File::from(memfd_create("sprag", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?)
        };
        #[cfg(not(target_os = "linux"))]
        let mut file = tempfile::tempfile()?;
        file.write_all(content)?;
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{SealFlags, fcntl_add_seals};
            fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
        }
        io::Seek::rewind(&mut file).map(|()| file)
    };
    freeze().or_failed("hold a file in memory")
}

fn stage(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let mut staged = NamedTempFile::new_in(parent(path))?;
    staged.as_file_mut().write_all(content)?;
    staged.as_file().sync_all()?;
    Ok(staged)
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
