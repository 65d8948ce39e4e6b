//! Files beside the configuration that must travel with a plan, such as a function's zip.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::Site;
use crate::error::{Context, Error, Result};
use crate::process::files;
use crate::record::Digest;
use crate::tofu::Patterns;

const LIMIT_MIB: u64 = 512;

/// It is sealed too, so it is brought along only for a checkout that has none.
const LOCK_FILE: &str = ".terraform.lock.hcl";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Artifact {
    path: PathBuf,
    mode: u32,
    base64: String,
}

/// The files under a directory, each with its length and the time that it was written.
pub(super) struct Listing(BTreeMap<PathBuf, (u64, Option<SystemTime>)>);

impl Site<'_> {
    pub(super) fn listing(&self) -> Listing {
        let is_ours = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            let foreign = [".git", ".terraform", ".terragrunt-cache"].contains(&&*name)
                || name.contains(".tfstate")
                || Some(entry.path()) == self.location.file.as_deref()
                || entry.path() == self.desk.home.path();
            entry.depth() == 0 || !foreign
        };
        let entries = walkdir::WalkDir::new(self.dir()).into_iter().filter_entry(is_ours).flatten();
        let file = |entry: walkdir::DirEntry| {
            let found = entry.metadata().ok().filter(|found| found.is_file())?;
            Some((self.relative(entry.path()).to_owned(), (found.len(), found.modified().ok())))
        };
        Listing(entries.filter_map(file).collect())
    }

    /// The files that are new since `before`, and those that `artifacts` names.
    pub(super) fn gather_artifacts(&self, before: &Listing) -> Result<Vec<Artifact>> {
        let globs = self.config.settings.artifacts.iter();
        let named = Patterns::new(globs.map(|glob| glob.trim_start_matches("./")))?;
        let (mut artifacts, mut total) = (Vec::new(), 0);
        for (path, stamp) in self.listing().0 {
            // A log that this very command is redirected to grows while it plans.
            let made =
                before.0.get(&path) != Some(&stamp) && !is_our_output(&self.dir().join(&path));
            if !made && path != Path::new(LOCK_FILE) && !named.matches(&path.to_string_lossy()) {
                continue;
            }
            total += stamp.0;
            if total > LIMIT_MIB << 20 {
                let message = format!(
                    "with {}, the files that travel with the plan are over the limit of {LIMIT_MIB} MiB",
                    path.display()
                );
                return Err(Error::invalid("too_large", message).with_hint(
                    "narrow `artifacts`, or build that file outside the stack's directory",
                ));
            }
            let file = self.dir().join(&path);
            if let (Some(content), Ok(found)) = (files::read(&file)?, file.metadata()) {
                let (mode, base64) = (found.mode() & 0o777, BASE64_STANDARD.encode(content));
                artifacts.push(Artifact { path, mode, base64 });
            }
        }
        Ok(artifacts)
    }

    pub(super) fn restore_artifacts(&self, artifacts: &[Artifact]) -> Result<()> {
        // A plan must not be able to bring its own configuration past the seal.
        let sealed = self.module.inputs(&self.arguments)?;
        for Artifact { path, mode, base64 } in artifacts {
            let file = self.dir().join(path);
            let inside = path.components().all(|part| matches!(part, Component::Normal(_)))
                && !file.ancestors().take(path.components().count()).any(Path::is_symlink);
            if !inside {
                let message = format!("the plan's file {} lies outside the stack", path.display());
                return Err(Error::refused("bad_artifact", message).with_hint("sprag plan"));
            }
            let content = BASE64_STANDARD.decode(base64).or_failed("read the plan's files")?;
            let here = files::read(&file)?;
            if here.as_ref().is_none_or(|here| *here != content && !sealed.contains(&file)) {
                here.map_or(Ok(()), |here| self.set_aside(path, &here))?;
                let doing = format!("write {}", file.display());
                file.parent().map_or(Ok(()), std::fs::create_dir_all).or_failed(&doing)?;
                files::replace(&file, &content)?;
                std::fs::set_permissions(&file, PermissionsExt::from_mode(*mode))
                    .or_failed(doing)?;
            }
        }
        Ok(())
    }

    fn set_aside(&self, path: &Path, content: &[u8]) -> Result<()> {
        let kept = self.desk.home.dir("backups")?.join(Digest::of_bytes(content).prefix(16));
        files::replace(&kept, content)?;
        let (path, kept) = (path.display(), kept.display());
        self.desk.note(format_args!(
            "Using the plan's {path}. The one that was here is kept as {kept}."
        ));
        Ok(())
    }
}

fn is_our_output(file: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    ["/dev/stdout", "/dev/stderr"].iter().any(|ours| identity(Path::new(ours)) == identity(file))
}
