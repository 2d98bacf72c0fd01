//! Writing bytes to the server, and reading its messages.
//!
//! Mostly a query reads its own answer. But notifications also come between queries, so a connection
//! that listens has a task that reads all the time.

use std::io;

use bytes::BytesMut;
use postgres_protocol::message::backend::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, WriteHalf};
use tokio::sync::mpsc;

use super::error::PostgresError;
use crate::connect::socket::Socket;
use crate::connect::task::Task;

pub(super) enum Transport {
    Direct {
        socket: Socket,
        received: BytesMut,
    },
    Listening {
        socket: WriteHalf<Socket>,
        /// All but the notifications.
        messages: mpsc::Receiver<Result<Message, PostgresError>>,
        notifications: mpsc::WeakUnboundedSender<String>,
        _reader: Task,
    },
}

/// How many messages the task reads ahead of the query that they answer.
const READ_AHEAD: usize = 64;

impl Transport {
    pub(super) fn new(socket: Socket) -> Self {
        let received = BytesMut::new();
        Self::Direct { socket, received }
    }

    /// Only the first call gives a channel that is open.
    pub(super) fn with_notifications(self) -> (Self, mpsc::UnboundedReceiver<String>) {
        let (notify, payloads) = mpsc::unbounded_channel();
        let Self::Direct {
            socket,
            mut received,
        } = self
        else {
            return (self, payloads);
        };
        let (mut incoming, socket) = tokio::io::split(socket);
        let (pass_on, messages) = mpsc::channel(READ_AHEAD);
        let notifications = notify.downgrade();
        let _reader = Task::spawn(async move {
            loop {
                match receive(&mut incoming, &mut received).await {
                    Ok(Message::NotificationResponse(body)) => {
                        let _ = notify.send(body.message().unwrap_or_default().to_owned());
                    }
                    Ok(message) => _ = pass_on.send(Ok(message)).await,
                    Err(error) => {
                        let _ = pass_on.send(Err(error)).await;
                        return;
                    }
                }
            }
        });
        let listening = Self::Listening {
            socket,
            messages,
            notifications,
            _reader,
        };
        (listening, payloads)
    }

    pub(super) fn is_listened_to(&self) -> Option<bool> {
        let Self::Listening { notifications, .. } = self else {
            return None;
        };
        let notify = notifications.upgrade();
        Some(notify.is_some_and(|notify| !notify.is_closed()))
    }

    pub(super) async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let socket: &mut (dyn AsyncWrite + Send + Unpin) = match self {
            Self::Direct { socket, .. } => socket,
            Self::Listening { socket, .. } => socket,
        };
        socket.write_all(bytes).await?;
        socket.flush().await
    }

    pub(super) async fn receive(&mut self) -> Result<Message, PostgresError> {
        match self {
            Self::Direct { socket, received } => receive(socket, received).await,
            Self::Listening { messages, .. } => messages.recv().await.ok_or_else(hung_up)?,
        }
    }
}

async fn receive(
    socket: &mut (impl AsyncRead + Unpin),
    received: &mut BytesMut,
) -> Result<Message, PostgresError> {
    loop {
        if let Some(message) = Message::parse(received).map_err(|_| PostgresError::Garbled)? {
            return Ok(message);
        }
        received.reserve(4096);
        if socket.read_buf(received).await? == 0 {
            return Err(hung_up());
        }
    }
}

fn hung_up() -> PostgresError {
    io::Error::from(io::ErrorKind::UnexpectedEof).into()
}
