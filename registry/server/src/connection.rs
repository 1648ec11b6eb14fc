//! Clients' connections: how many there may be, and how long one may leave a response unread.

use std::future::{Ready, ready};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum_server::accept::Accept;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Sleep;

use crate::Limits;
use crate::session::Session;
use crate::slots::{Slot, Slots};

#[derive(Clone)]
pub(crate) struct Acceptor {
    slots: Arc<Slots>,
    timeout: Duration,
}

impl Acceptor {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self { slots: Slots::new(limits.connections.get() as usize), timeout: limits.timeout }
    }

    fn admit(&self, socket: TcpStream, session: Session) -> io::Result<(Connection, Session)> {
        let peer = session.peer;
        let slot = self.slots.take(peer.ip()).ok_or_else(|| {
            tracing::warn!(target: "server", %peer, "turned away by `--max-connections`");
            io::ErrorKind::ConnectionRefused
        })?;
        // Without this, a small file waits for the acknowledgement of its headers.
        socket.set_nodelay(true)?;
        Ok((Connection { socket, timeout: self.timeout, stalled: None, slot }, session))
    }
}

impl Accept<TcpStream, Session> for Acceptor {
    type Stream = Connection;
    type Service = Session;
    type Future = Ready<io::Result<(Connection, Session)>>;

    fn accept(&self, socket: TcpStream, session: Session) -> Self::Future {
        ready(self.admit(socket, session))
    }
}

pub(crate) struct Connection {
    socket: TcpStream,
    timeout: Duration,
    /// A timer that runs while the socket accepts no writes.
    stalled: Option<Pin<Box<Sleep>>>,
    slot: Slot,
}

impl AsyncWrite for Connection {
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.slot.check(cx.waker())?;
        if let Poll::Ready(sent) = Pin::new(&mut self.socket).poll_write_vectored(cx, slices) {
            self.slot.mark_used();
            self.stalled = None;
            return Poll::Ready(sent);
        }
        let timeout = self.timeout;
        let stalled = self.stalled.get_or_insert_with(|| Box::pin(tokio::time::sleep(timeout)));
        stalled.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.slot.check(cx.waker())?;
        let read = std::task::ready!(Pin::new(&mut self.socket).poll_read(cx, buffer));
        self.slot.mark_used();
        Poll::Ready(read)
    }
}
