//! The keys that blobs are encrypted with.
//!
//! `SPRAG_STORE_KEY` names them: the first encrypts, and any decrypts, so they can be rotated.
//! Without it a SQLite store has a key in a file of its own, and servers that share nothing but a
//! database have to keep theirs in it.

use std::path::PathBuf;

use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use super::Tx;
use crate::error::{Context, Error, Result};
use crate::process::files;
use crate::record::{random_bytes, random_hex};

const SHORTEST_KEY: usize = 32;
const NONCE_BYTES: usize = 24;
const SHARED_KEY: &str = "blob_key";

#[derive(Clone)]
pub(super) struct Keys {
    pub configured: Vec<SecretString>,
    /// `None` for a database that servers share.
    pub file: Option<PathBuf>,
}

impl Keys {
    pub(super) fn from_env(file: Option<PathBuf>) -> Result<Self> {
        let list = std::env::var("SPRAG_STORE_KEY").unwrap_or_default();
        let keys = list.split(',').map(str::trim).filter(|key| !key.is_empty());
        if keys.clone().any(|key| key.len() < SHORTEST_KEY) {
            let message = format!("a key in SPRAG_STORE_KEY is under {SHORTEST_KEY} characters");
            return Err(Error::invalid("bad_store_key", message)
                .with_hint("make one with `openssl rand -hex 32`"));
        }
        Ok(Self { configured: keys.map(Into::into).collect(), file })
    }

    pub(super) fn are_in_the_database(&self) -> bool {
        self.configured.is_empty() && self.file.is_none()
    }

    fn in_file(&self) -> Result<Option<String>> {
        let content = self.file.as_deref().map(files::read).transpose()?.flatten();
        Ok(content.map(|key| String::from_utf8_lossy(&key).trim().to_owned()))
    }

    /// Lets a shared database read the blobs that were copied to it from this store.
    pub(super) fn hand_over(&self, target: &Tx) -> Result<()> {
        match self.in_file()? {
            Some(key) if self.configured.is_empty() => {
                let mut shared = target.shared_keys()?;
                shared.push(key);
                target.set_meta(SHARED_KEY, &shared)
            }
            _ => Ok(()),
        }
    }
}

fn cipher(key: &str) -> XChaCha20Poly1305 {
    XChaCha20Poly1305::new(&Sha256::digest(key))
}

impl Tx<'_> {
    fn shared_keys(&self) -> Result<Vec<String>> {
        Ok(self.meta(SHARED_KEY)?.unwrap_or_default())
    }

    fn encrypting_key(&self) -> Result<String> {
        let keys = self.keys();
        if let Some(key) = keys.configured.first() {
            return Ok(key.expose_secret().to_owned());
        }
        let existing =
            if keys.file.is_some() { keys.in_file()? } else { self.shared_keys()?.pop() };
        if let Some(key) = existing {
            return Ok(key);
        }
        match &keys.file {
            Some(file) => files::create_once(file, random_hex::<32>().as_bytes())?,
            None => self.set_meta(SHARED_KEY, &[random_hex::<32>()])?,
        }
        self.encrypting_key()
    }

    /// Encrypts `content` so that it can be decrypted only as what belongs at `place`.
    pub(super) fn encrypt(&self, place: &str, content: &[u8]) -> Result<Vec<u8>> {
        let nonce = random_bytes::<NONCE_BYTES>();
        let payload = Payload { msg: content, aad: place.as_bytes() };
        let encrypted = cipher(&self.encrypting_key()?).encrypt(&XNonce::from(nonce), payload);
        Ok([&nonce[..], &encrypted.or_failed("encrypt for the store")?].concat())
    }

    pub(super) fn decrypt(&self, place: &str, stored: &[u8]) -> Result<Vec<u8>> {
        let configured = self.keys().configured.iter().map(|key| key.expose_secret().to_owned());
        let mut keys = configured.chain(self.keys().in_file()?).chain(self.shared_keys()?);
        let content = stored.split_first_chunk::<NONCE_BYTES>().and_then(|(nonce, msg)| {
            keys.find_map(|key| {
                let payload = Payload { msg, aad: place.as_bytes() };
                cipher(&key).decrypt(&XNonce::from(*nonce), payload).ok()
            })
        });
        content.ok_or_else(|| {
            let message = format!("{place} was encrypted with another key, or has been altered");
            Error::failed("wrong_store_key", message).with_hint(
                "add the key that it was stored with (the old SPRAG_HOME's store_key, say) to the \
                 server's SPRAG_STORE_KEY",
            )
        })
    }
}
