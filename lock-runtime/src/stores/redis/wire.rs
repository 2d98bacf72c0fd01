//! Commands and their replies on one socket, in order.
//!
//! The `redis` crate's connection hands each command to a task of its own. Here a caller's thread writes
//! its command, which never blocks, and so need not wait for the background thread to wake. A task reads
//! the replies, and writes whatever was left.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use redis::{Cmd, ErrorKind, RedisError, RedisResult, Value};
use smallvec::SmallVec;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::sync::oneshot;

use super::resp::take_reply;
use crate::connect::socket::Socket;
use crate::connect::task::Task;

/// The room that each buffer keeps, in bytes.
const BUFFER: usize = 16 * 1024;

/// One for each command of a message.
pub(super) type Replies = SmallVec<[Value; 2]>;

/// When a message is written that is sent on the task's own thread, which has nobody to wake.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writing {
    /// At once, unless an earlier one has no answer yet.
    Eager,
    /// When the task next runs. So a batch for a cluster costs one system call, not one for each slot.
    Gathered,
}

pub(super) struct Wire {
    writing: Writing,
    state: Arc<State>,
    _task: Task,
}

/// The error is why the connection has closed.
type State = Mutex<RedisResult<Open>>;

struct Open {
    socket: Socket,
    unsent: Vec<u8>,
    /// For each message that has no answer yet, how many replies it gets, and who gets them.
    awaited: VecDeque<(usize, oneshot::Sender<Replies>)>,
    task: Waker,
    /// The thread that runs the task.
    thread: ThreadId,
}

impl Wire {
    /// It calls `on_close` when the connection has failed, or the server has closed it. It is
    /// for the background thread to call.
    pub(super) fn start(
        socket: Socket,
        writing: Writing,
        on_close: impl FnOnce() + Send + 'static,
    ) -> Self {
        let state = Arc::new(Mutex::new(Ok(Open {
            socket,
            unsent: Vec::new(),
            awaited: VecDeque::new(),
            task: Waker::noop().clone(),
            thread: thread::current().id(),
        })));
        let mut reader = Reader {
            state: state.clone(),
            unread: Vec::new(),
            replies: Replies::new(),
        };
        let _task = Task::spawn(async move {
            if let Err(error) = poll_fn(|context| reader.poll(context)).await {
                reader.close(error);
            }
            on_close();
        });
        Self {
            writing,
            state,
            _task,
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_err()
    }

    /// Sends one or more commands as a message. They have their place in line once this returns.
    pub(super) fn send<'a, Commands: IntoIterator<Item = &'a Cmd>>(
        &self,
        commands: Commands,
    ) -> impl Future<Output = RedisResult<Replies>> + use<'_, Commands> {
        let (sender, replies) = oneshot::channel();
        if let Ok(open) = &mut *self.state.lock() {
            let is_next = open.unsent.is_empty();
            let pack = |command: &Cmd| command.write_packed_command(&mut open.unsent);
            let count = commands.into_iter().map(pack).count();
            debug_assert!(
                count > 0,
                "an empty message would get the next one's replies"
            );
            let gathers = self.writing == Writing::Gathered || !open.awaited.is_empty();
            let is_left = gathers && thread::current().id() == open.thread;
            open.awaited.push_back((count, sender));
            // After a failure the task reads first, since the server may have said why it hung up.
            if is_next && (is_left || matches!(open.poll_write(), Poll::Ready(Err(_)))) {
                open.task.wake_by_ref();
            }
        }
        async {
            let why = |_| (self.state.lock().as_ref().err().cloned()).unwrap_or_else(stopped);
            replies.await.map_err(why)
        }
    }
}

impl Open {
    /// If the socket has no room, it is the task that is woken later, whoever has called this.
    fn poll_write(&mut self) -> Poll<io::Result<()>> {
        let context = &mut Context::from_waker(&self.task);
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(context, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => drop(self.unsent.drain(..written)),
            }
        }
        self.unsent.shrink_to(BUFFER);
        Pin::new(&mut self.socket).poll_flush(context)
    }
}

/// The task's side of a connection.
struct Reader {
    state: Arc<State>,
    /// The start of a reply that is incomplete.
    unread: Vec<u8>,
    /// Those that the oldest message has got so far.
    replies: Replies,
}

impl Reader {
    /// It ends only with an error.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<RedisResult<()>> {
        let mut state = self.state.lock();
        let open = state.as_mut().map_err(|error| error.clone())?;
        open.task.clone_from(context.waker());
        loop {
            self.unread.reserve(BUFFER / 2);
            match pin!(open.socket.read_buf(&mut self.unread)).poll(context)? {
                Poll::Ready(0) => Err(io::Error::from(io::ErrorKind::UnexpectedEof))?,
                Poll::Ready(_) => {}
                Poll::Pending => break,
            }
            let mut rest = &*self.unread;
            while let Some(reply) = take_reply(&mut rest)? {
                let Some((count, _)) = open.awaited.front() else {
                    return Poll::Ready(Err(unasked(&reply)));
                };
                self.replies.push(reply);
                if self.replies.len() == *count
                    && let Some((_, sender)) = open.awaited.pop_front()
                {
                    drop(sender.send(mem::take(&mut self.replies)));
                }
            }
            self.unread.drain(..self.unread.len() - rest.len());
        }
        if self.unread.is_empty() {
            self.unread.shrink_to(BUFFER);
        }
        ready!(open.poll_write())?;
        Poll::Pending
    }

    /// Closes the socket, and fails every message that awaits its replies.
    fn close(&self, error: RedisError) {
        let mut state = self.state.lock();
        let _open = state.is_ok().then(|| mem::replace(&mut *state, Err(error)));
        // Whoever is woken by the end of `_open` looks up the error.
        drop(state);
    }
}

impl Drop for Reader {
    /// The task has been aborted, or has panicked.
    fn drop(&mut self) {
        self.close(stopped());
    }
}

fn stopped() -> RedisError {
    RedisError::from((ErrorKind::Io, "the connection's task has stopped"))
}

/// Every later reply would go to the wrong message, so the connection must end.
fn unasked(reply: &Value) -> RedisError {
    match reply {
        Value::ServerError(farewell) => farewell.clone().into(),
        _ => RedisError::from((ErrorKind::Parse, "a reply came that nobody asked for")),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use tokio::io::{AsyncWriteExt, DuplexStream, duplex};

    use super::*;

    const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";

    /// A connection whose socket holds `room` bytes, the server's end, and word of its close.
    fn connect(room: usize) -> (Wire, DuplexStream, oneshot::Receiver<()>) {
        let ((near, far), (tell, closed)) = (duplex(room), oneshot::channel());
        let wire = Wire::start(Box::new(near), Writing::Eager, || tell.send(()).unwrap());
        (wire, far, closed)
    }

    #[tokio::test]
    async fn a_command_from_another_thread_is_written_by_that_thread() {
        let ((wire, mut server, _closed), ping) = (connect(1024), redis::cmd("PING"));
        thread::scope(|scope| drop(scope.spawn(|| drop(wire.send([&ping])))));
        let mut heard = Vec::new();
        let read = server.read_buf(&mut heard).now_or_never();
        assert_eq!((read.is_some(), &*heard), (true, PING));
    }

    #[tokio::test]
    async fn each_message_gets_its_own_replies_through_a_narrow_socket() {
        let ((wire, mut server, _closed), ping) = (connect(3), redis::cmd("PING"));
        let mut messages = Vec::from_iter([1, 2, 1, 3].map(|count| wire.send(vec![&ping; count])));
        drop(messages.remove(1));
        for number in 0..7 {
            let mut command = [0; PING.len()];
            server.read_exact(&mut command).await.unwrap();
            assert_eq!(command, PING);
            let reply = format!(":{number}\r\n");
            server.write_all(reply.as_bytes()).await.unwrap();
        }
        let replies = join_all(messages).await.into_iter();
        let replies = Vec::from_iter(replies.map(|it| it.unwrap().into_vec()));
        let numbers = |numbers: &[i64]| Vec::from_iter(numbers.iter().copied().map(Value::Int));
        assert_eq!(replies, [numbers(&[0]), numbers(&[3]), numbers(&[4, 5, 6])]);
    }

    #[tokio::test]
    async fn a_reply_before_the_close_counts_and_the_rest_fail() {
        let ((wire, mut server, closed), ping) = (connect(1024), redis::cmd("PING"));
        let (first, second) = (wire.send([&ping]), wire.send([&ping]));
        server.write_all(b":1\r\n:2").await.unwrap();
        drop(server);
        assert_eq!(*first.await.unwrap(), [Value::Int(1)]);
        assert!(second.await.unwrap_err().is_io_error());
        closed.await.unwrap();
        assert!(wire.is_closed());
        assert!(wire.send([&ping]).await.unwrap_err().is_io_error());
    }

    #[tokio::test]
    async fn a_reply_that_nobody_asked_for_ends_the_connection() {
        let (wire, mut server, closed) = connect(1024);
        server.write_all(b"-ERR no room\r\n").await.unwrap();
        closed.await.unwrap();
        let error = wire.send([&redis::cmd("PING")]).await.unwrap_err();
        assert_eq!(error.detail(), Some("no room"));
        assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
    }
}
