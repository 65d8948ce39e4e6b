//! Calls over HTTP: a JSON request to `POST /v1/<path>`, answered with the reply or `{"error": …}`.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use ureq::tls::{RootCerts, TlsConfig};

use super::Call;
use crate::error::{Context, Error, Result};

const LARGEST_REPLY: u64 = 256 << 20;

#[derive(Clone)]
pub(crate) struct Remote {
    agent: ureq::Agent,
    base: String,
    token: SecretString,
}

impl Remote {
    pub(super) fn from_env() -> Result<Option<Self>> {
        let variable = |name| {
            std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|v| !v.is_empty())
        };
        let Some(base) = variable("SPRAG_URL") else { return Ok(None) };
        let token = variable("SPRAG_TOKEN").ok_or_else(|| {
            Error::invalid("no_token", "SPRAG_URL is set and SPRAG_TOKEN is not")
                .with_hint("set SPRAG_TOKEN to a token from `sprag token create`")
        })?;
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(Duration::from_secs(10)))
            .timeout_global(Some(Duration::from_secs(60)))
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .build()
            .into();
        Ok(Some(Self { agent, base: base.trim_end_matches('/').to_owned(), token: token.into() }))
    }

    pub(super) fn call<C: Call>(&self, call: &C) -> Result<C::Reply> {
        #[derive(Deserialize)]
        struct Refusal {
            error: Error,
        }
        let unreachable = |cause: &dyn std::fmt::Display| {
            Error::unavailable("server_unavailable", format!("cannot reach the server: {cause}"))
                .with_hint("check SPRAG_URL, and that the server is running")
        };
        let mut response = self
            .agent
            .post(format!("{}/v1/{}", self.base, C::PATH))
            .header("Authorization", format!("Bearer {}", self.token.expose_secret()))
            .content_type("application/json")
            .send(serde_json::to_vec(call).or_failed("encode a request")?)
            .map_err(|cause| unreachable(&cause))?;
        let body = response.body_mut().with_config().limit(LARGEST_REPLY).read_to_vec();
        let body = body.map_err(|cause| unreachable(&cause))?;
        if response.status().is_success() {
            return serde_json::from_slice(&body).or_failed("understand the server's reply");
        }
        Err(match serde_json::from_slice(&body) {
            Ok(Refusal { error }) => error,
            Err(_) => unreachable(&format_args!("it answered {}", response.status())),
        })
    }
}
