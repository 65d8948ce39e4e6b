//! The user's configuration on a private copy of a state, where nothing real can be touched.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::TempDir;

use super::backend::data_dir;
use super::{Arguments, Engine, Generated, State};
use crate::error::{Context, Result};
use crate::process::files;

pub(crate) struct Scratch {
    /// Its backend is the copy.
    pub engine: Engine,
    state_file: PathBuf,
    _override: Generated,
    _dir: TempDir,
}

impl Scratch {
    /// Starts with no state. `real` must be initialised, since its providers and modules are used.
    pub(crate) fn new(real: &Engine, workspace: &str, private_dir: &Path) -> Result<Self> {
        let doing = "make room for a copy of the state";
        let dir = tempfile::tempdir_in(private_dir).or_failed(doing)?;
        let (data, installed) = (dir.path().join("data"), data_dir(&real.dir));
        let state_file = dir.path().join("workspaces").join(workspace).join("terraform.tfstate");
        files::create_private_dir(state_file.parent().unwrap_or(dir.path()))?;
        files::create_private_dir(&data.join("modules"))?;
        if let Some(manifest) = files::read(&installed.join("modules/modules.json"))? {
            std::fs::write(data.join("modules/modules.json"), manifest).or_failed(doing)?;
        }
        symlink(installed.join("providers"), data.join("providers")).or_failed(doing)?;

        // What `init` would record. Running it would offer to migrate a real local state.
        let local = json!({ "path": state_file, "workspace_dir": dir.path().join("workspaces") });
        let recorded = json!({ "version": 3, "backend": { "type": "local", "config": local } });
        std::fs::write(data.join("terraform.tfstate"), recorded.to_string()).or_failed(doing)?;
        let backend = json!({ "terraform": { "backend": { "local": local } } });
        let generated = Generated::write(&real.dir, "override.tf.json", &backend.to_string())?;
        let mut engine = real.clone();
        engine.env.extend([
            ("TF_DATA_DIR".to_owned(), data.display().to_string()),
            ("TF_WORKSPACE".to_owned(), workspace.to_owned()),
        ]);
        Ok(Self { engine, state_file, _override: generated, _dir: dir })
    }

    /// Makes `state` the copy, and returns it as the engine stores it.
    pub(crate) fn load(&self, state: &State) -> Result<State> {
        // Written by the engine, which may be set to read only what it has encrypted.
        self.engine.push(state, &Arguments::default())?;
        self.engine.pull()
    }

    /// Reads a state file that only the engine can decrypt.
    pub(crate) fn decrypt(&self, content: &[u8]) -> Result<State> {
        files::replace(&self.state_file, content)?;
        self.engine.pull()
    }
}
