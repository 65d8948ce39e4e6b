//! `POST /v1/<path>`: a route for each registered [`Call`].

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Extension, Json, Router};

use super::body::RequestBody;
use super::gate::Pass;
use super::reply::refusal;
use super::{App, off_thread, openapi};
use crate::control::{Call, Mode, Registry};
use crate::error::{Context, Error, Result};

const LARGEST_REQUEST: usize = 64 << 20;

pub(super) fn routes() -> Router<Arc<App>> {
    let mut routes = Routes(Router::new());
    super::register(&mut routes);
    let document = get(async || Json(openapi::document()));
    routes.0.route("/v1/openapi.json", document).route("/v1/{*unknown}", any(unknown_call))
}

struct Routes(Router<Arc<App>>);

impl Registry for Routes {
    fn add<C: Call>(&mut self) -> &mut Self {
        self.0 = std::mem::take(&mut self.0).route(&format!("/v1/{}", C::PATH), post(serve::<C>));
        self
    }
}

async fn serve<C: Call>(State(app): State<Arc<App>>, request: Request) -> Response {
    let (head, body) = request.map(RequestBody).into_parts();
    let pass = match app.admit(&head.headers).await {
        Ok(pass) => pass,
        Err(error) => return refusal(error),
    };
    let for_the_log = Extension((Arc::clone(&pass.caller), C::MODE));
    let reply = answer::<C>(&app, pass, body).await;
    let reply = reply.map(|json| ([(CONTENT_TYPE, "application/json")], json)).map_err(refusal);
    (for_the_log, reply).into_response()
}

async fn answer<C: Call>(app: &App, pass: Pass, body: RequestBody) -> Result<Vec<u8>> {
    // Before the body, so that only those who may make a call can make the server hold one.
    pass.caller.may_call::<C>()?;
    let body = body.read(LARGEST_REQUEST).await?;
    let call: C = off_thread(move || {
        serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })
            .or_invalid("bad_request", format_args!("not a request for {}", C::PATH))
            .map_err(|error| error.with_hint("use the same version of sprag as the server"))
    })
    .await?;
    let reply = match C::MODE {
        Mode::Read => app.read(move |tx| call.handle(tx, pass.confirm(tx)?)).await?,
        Mode::Write => app.write(move |tx| call.handle(tx, pass.confirm(tx)?)).await?,
    };
    off_thread(move || serde_json::to_vec(&reply).or_failed("encode a reply")).await
}

async fn unknown_call(request: Request) -> Response {
    drop(request.map(RequestBody));
    let message = format!("this server, sprag {}, has no such call", env!("CARGO_PKG_VERSION"));
    refusal(Error::missing("unknown_call", message).with_hint("upgrade the server"))
}
