//! Commands and their replies on one socket, in order.
//!
//! The `redis` crate's connection hands each command to a task of its own. Here a caller's thread writes
//! its command, which never blocks, and so need not wait for the background thread to wake. A task reads
//! the replies, and writes whatever was left.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::thread::{self, ThreadId};
use std::{io, mem};

use futures_util::TryFutureExt;
use parking_lot::Mutex;
use redis::{Cmd, Parser, Value};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::sync::oneshot;

use crate::connect::socket::Socket;
use crate::connect::task::Task;

/// The room that the buffer for commands keeps, in bytes.
const BUFFER: usize = 16 * 1024;

/// Why a connection has closed. Its kind is `InvalidData` if the server does not speak the protocol.
pub(super) type Closed = Arc<io::Error>;

/// One for each command of a message.
pub(super) type Replies = Vec<Value>;

pub(super) type Subscriber = Arc<dyn Fn(&[u8]) + Send + Sync>;

pub(super) struct Wire {
    state: Arc<State>,
    _task: Task,
}

type State = Mutex<Result<Open, Closed>>;

struct Open {
    socket: Socket,
    unsent: Vec<u8>,
    /// For each message that has no answer yet, how many replies it gets, and who gets them.
    awaited: VecDeque<(usize, oneshot::Sender<Replies>)>,
    /// It gets what is published on the channel to which the connection has subscribed.
    subscriber: Option<Subscriber>,
    task: Waker,
    /// The thread that runs the task.
    thread: ThreadId,
}

impl Wire {
    /// Call this on the background thread. It calls `on_close` when the connection has failed, or the
    /// server has closed it.
    pub(super) fn start(socket: Socket, on_close: impl FnOnce() + Send + 'static) -> Self {
        let state = Arc::new(Mutex::new(Ok(Open {
            socket,
            unsent: Vec::new(),
            awaited: VecDeque::new(),
            subscriber: None,
            task: Waker::noop().clone(),
            thread: thread::current().id(),
        })));
        let mut reader = Reader {
            state: state.clone(),
            parser: Parser::new(),
            replies: Replies::new(),
        };
        let _task = Task::spawn(async move {
            if let Err(error) = poll_fn(|context| reader.poll(context)).await {
                reader.close(error.into());
            }
            on_close();
        });
        Self { state, _task }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_err()
    }

    /// Subscribes to a channel, and gives the server's reply.
    pub(super) async fn subscribe(
        &self,
        channel: &[u8],
        subscriber: Subscriber,
    ) -> Result<Value, Closed> {
        if let Ok(open) = &mut *self.state.lock() {
            open.subscriber = Some(subscriber);
        }
        self.ask(redis::cmd("SUBSCRIBE").arg(channel)).await
    }

    pub(super) async fn ask(&self, command: &Cmd) -> Result<Value, Closed> {
        Ok(self.send([command]).await?.remove(0))
    }

    /// Sends one or more commands as a message. No later message can overtake it once this returns.
    pub(super) fn send<'a, Commands: IntoIterator<Item = &'a Cmd>>(
        &self,
        commands: Commands,
    ) -> impl Future<Output = Result<Replies, Closed>> + use<'_, Commands> {
        let (sender, replies) = oneshot::channel();
        if let Ok(open) = &mut *self.state.lock() {
            let is_next = open.unsent.is_empty();
            let pack = |command: &Cmd| command.write_packed_command(&mut open.unsent);
            let count = commands.into_iter().map(pack).count();
            debug_assert!(
                count > 0,
                "an empty message would get the next one's replies"
            );
            // The task runs next on its own thread, and writes all that has gathered in one system call.
            let is_left = thread::current().id() == open.thread;
            open.awaited.push_back((count, sender));
            // After a failure the task reads first, since the server may have said why it hung up.
            if is_next && (is_left || matches!(open.poll_write(), Poll::Ready(Err(_)))) {
                open.task.wake_by_ref();
            }
        }
        let why = |_| {
            self.state
                .lock()
                .as_ref()
                .err()
                .map_or_else(stopped, Closed::clone)
        };
        replies.map_err(why)
    }
}

impl Open {
    /// The next reply or published message.
    fn poll_value(
        &mut self,
        parser: &mut Parser,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<Value>> {
        let mut input = Input {
            socket: &mut self.socket,
            context,
            end: None,
        };
        match (parser.parse_value(&mut input), input.end) {
            (Ok(value), _) => Poll::Ready(Ok(value)),
            (Err(_), Some(end)) => end.map(Err),
            (Err(error), None) => {
                Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, error)))
            }
        }
    }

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

/// The socket, for a parser that expects a blocking one. The parser goes on where it has stopped.
struct Input<'a, 'b> {
    socket: &'a mut Socket,
    context: &'a mut Context<'b>,
    /// Why there is no more to read: `Pending` if more may come.
    end: Option<Poll<io::Error>>,
}

impl io::Read for Input<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.end = Some(match pin!(self.socket.read(buffer)).poll(self.context) {
            Poll::Ready(Ok(0)) => Poll::Ready(io::ErrorKind::UnexpectedEof.into()),
            Poll::Ready(Ok(length)) => return Ok(length),
            Poll::Ready(Err(error)) => Poll::Ready(error),
            Poll::Pending => Poll::Pending,
        });
        Err(io::ErrorKind::WouldBlock.into())
    }
}

/// The task's side of a connection.
struct Reader {
    state: Arc<State>,
    /// It keeps the start of a reply that is incomplete.
    parser: Parser,
    /// Those that the oldest message has got so far.
    replies: Replies,
}

impl Reader {
    /// It ends only with an error.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.state.lock();
        let open = state.as_mut().map_err(|error| error.kind())?;
        open.task.clone_from(context.waker());
        while let Poll::Ready(value) = open.poll_value(&mut self.parser, context)? {
            if let Some(subscriber) = &open.subscriber
                && let Some([Value::BulkString(kind), _, Value::BulkString(text)]) =
                    value.as_sequence()
                && kind == b"message"
            {
                subscriber(text);
                continue;
            }
            let Some((count, _)) = open.awaited.front() else {
                return Poll::Ready(Err(unasked(value)));
            };
            self.replies.push(value);
            if self.replies.len() == *count
                && let Some((_, sender)) = open.awaited.pop_front()
            {
                drop(sender.send(mem::take(&mut self.replies)));
            }
        }
        ready!(open.poll_write())?;
        Poll::Pending
    }

    /// Closes the socket, and fails every message that awaits its replies.
    fn close(&self, error: Closed) {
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

fn stopped() -> Closed {
    io::Error::other("the connection's task has stopped").into()
}

/// Every later reply would go to the wrong message, so the connection must end.
fn unasked(reply: Value) -> io::Error {
    match reply {
        Value::ServerError(farewell) => io::Error::other(farewell),
        _ => io::Error::new(
            io::ErrorKind::InvalidData,
            "a reply came that nobody asked for",
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind::{InvalidData, UnexpectedEof};

    use futures_util::FutureExt;
    use futures_util::future::try_join_all;
    use tokio::io::{AsyncWriteExt, DuplexStream, duplex};

    use super::*;

    const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";

    /// A connection whose socket holds `room` bytes, the server's end, and word of its close.
    fn connect(room: usize) -> (Wire, DuplexStream, oneshot::Receiver<()>) {
        let ((near, far), (tell, closed)) = (duplex(room), oneshot::channel());
        let wire = Wire::start(Box::new(near), || tell.send(()).unwrap());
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
        let mut messages = Vec::from([1, 2, 1, 3].map(|count| wire.send(vec![&ping; count])));
        drop(messages.remove(1));
        for number in 0..7 {
            let mut command = [0; PING.len()];
            server.read_exact(&mut command).await.unwrap();
            assert_eq!(command, PING);
            let reply = format!(":{number}\r\n");
            server.write_all(reply.as_bytes()).await.unwrap();
        }
        let replies = try_join_all(messages).await.unwrap();
        let numbers =
            |numbers: &[i64]| numbers.iter().copied().map(Value::Int).collect::<Replies>();
        assert_eq!(replies, [numbers(&[0]), numbers(&[3]), numbers(&[4, 5, 6])]);
    }

    #[tokio::test]
    async fn a_reply_that_comes_byte_by_byte_is_read_whole() {
        let ((wire, mut server, _closed), ping) = (connect(1), redis::cmd("PING"));
        for reply in [
            &b"+OK\r\n"[..],
            b"-ERR a bare \n is no end\r\n",
            b":-9007199254740993\r\n",
            b"*-1\r\n",
            b"$0\r\n\r\n",
            b"*0\r\n",
            b"$7\r\n\xff\r\n:1\r\n\r\n",
            b"*3\r\n:1\r\n*2\r\n$1\r\nx\r\n$-1\r\n-NOSCRIPT No script\r\n",
        ] {
            let (read, _) = tokio::join!(biased; wire.ask(&ping), server.write_all(reply));
            assert_eq!(read.unwrap(), redis::parse_redis_value(reply).unwrap());
        }
    }

    #[tokio::test]
    async fn another_protocol_is_an_error_and_a_length_claims_no_memory() {
        for (input, kind) in [
            (&b"HTTP/1.1 400"[..], InvalidData),
            (b"\x15\x03\x03", InvalidData),
            (b":one\r\n", InvalidData),
            (b":\r\n", InvalidData),
            (b"$1\r\nlonger\r\n", InvalidData),
            (&b"*1\r\n".repeat(100_000), InvalidData),
            (b"*9223372036854775807\r\n", UnexpectedEof),
            (b"$9223372036854775807\r\n", UnexpectedEof),
        ] {
            let (wire, mut server, _closed) = connect(1 << 20);
            server.write_all(input).await.unwrap();
            server.shutdown().await.unwrap();
            let error = wire.ask(&redis::cmd("PING")).await.unwrap_err();
            assert_eq!(error.kind(), kind, "{error}");
        }
    }

    #[tokio::test]
    async fn a_reply_before_the_close_counts_and_the_rest_fail() {
        let ((wire, mut server, closed), ping) = (connect(1024), redis::cmd("PING"));
        let (first, second) = (wire.send([&ping]), wire.send([&ping]));
        server.write_all(b":1\r\n:2").await.unwrap();
        drop(server);
        assert_eq!(*first.await.unwrap(), [Value::Int(1)]);
        assert_eq!(second.await.unwrap_err().kind(), UnexpectedEof);
        closed.await.unwrap();
        assert!(wire.is_closed());
        assert_eq!(wire.ask(&ping).await.unwrap_err().kind(), UnexpectedEof);
    }

    #[tokio::test]
    async fn a_reply_that_nobody_asked_for_ends_the_connection() {
        let (wire, mut server, closed) = connect(1024);
        server.write_all(b"-ERR no room\r\n").await.unwrap();
        closed.await.unwrap();
        let error = wire.send([&redis::cmd("PING")]).await.unwrap_err();
        assert!(error.to_string().ends_with("no room"), "{error}");
        assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
    }
}
