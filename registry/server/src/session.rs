//! The requests of one connection. Nearly all ask for a file, and those skip the router, whose
//! layers cost more than serving the file.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::task::{Context, Poll};

use axum::body::{Body, HttpBody};
use axum::extract::ConnectInfo;
use axum::http::request::Parts;
use axum::http::{Method, Request};
use axum::response::{IntoResponse, Response};
use axum::{BoxError, Router};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use kpm_registry::Key;
use tower_service::Service;

use crate::{AppState, files, monitor, routes, web};

/// Makes a [`Session`] for each connection.
pub(crate) struct Sessions {
    state: AppState,
    router: Router,
}

impl Sessions {
    pub(crate) fn new(state: AppState) -> Self {
        Self { router: routes::all(state.clone()), state }
    }
}

impl Service<SocketAddr> for Sessions {
    type Response = Session;
    type Error = Infallible;
    type Future = Ready<Result<Session, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, peer: SocketAddr) -> Self::Future {
        let (state, router) = (self.state.clone(), self.router.clone());
        ready(Ok(Session { state, router, peer }))
    }
}

#[derive(Clone)]
pub(crate) struct Session {
    state: AppState,
    router: Router,
    pub(crate) peer: SocketAddr,
}

impl Session {
    fn file(&self, key: Key, parts: Parts) -> BoxFuture<'static, Result<Response, Infallible>> {
        let (state, peer) = (self.state.clone(), self.peer);
        Box::pin(async move {
            let (state, key) = (&state, &key);
            let answer = move |parts: Parts, access| async move {
                let read = async { files::read(state, &access?, key, &parts).await };
                read.await.into_response()
            };
            Ok(monitor::observe(state, peer, routes::of_file(key).into(), parts, answer).await)
        })
    }
}

impl<B> Service<Request<B>> for Session
where
    B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (mut parts, body) = request.into_parts();
        routes::strip_base_path(&self.state.base_path, &mut parts.uri);
        if parts.method == Method::GET
            && !web::is_browser(&parts.headers)
            && let Some(key) = files::key_of(&parts.uri)
        {
            return self.file(key, parts);
        }
        parts.extensions.insert(ConnectInfo(self.peer));
        Box::pin(self.router.call(Request::from_parts(parts, Body::new(body))))
    }
}
