//! Runs the application's credentials callback on a thread of its own.
//!
//! The callback may block or panic, so it can't share the thread that renews leases. The runtime
//! that made the client may be gone or busy, so it can't run there either.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Builder;
use tokio::sync::{mpsc, oneshot};

use super::Login;
use crate::contract::{Failure, StoreError};
use crate::credentials::Credentials;

/// How many questions may wait while the callback blocks its thread.
const BACKLOG: usize = 256;

type Answer = Result<Login, StoreError>;

/// The application's function, with its types erased.
#[derive(Clone)]
pub(crate) struct CredentialsFn(Arc<dyn Fn() -> BoxFuture<'static, Answer> + Send + Sync>);

/// The thread of one client's callback. It ends when the last clone of this is dropped.
#[derive(Clone)]
pub(crate) struct CredentialsCallback {
    questions: mpsc::Sender<oneshot::Sender<Answer>>,
    limit: Duration,
}

impl CredentialsFn {
    pub(crate) fn new<F, E>(callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        // The error is formatted and dropped here, since that too is the application's code.
        let convert = |answer: Result<Credentials, E>| match answer {
            Ok(Credentials { user, password }) => Ok(Login {
                user: Some(user).filter(|user| !user.is_empty()),
                password: Some(password).filter(|password| !password.is_empty()),
            }),
            Err(error) => Err(failed(&format!("failed: {}", error.into()))),
        };
        Self(Arc::new(move || callback().map(convert).boxed()))
    }
}

impl CredentialsCallback {
    /// An answer that takes longer than `limit` is a failure.
    pub(crate) fn start(callback: CredentialsFn, limit: Duration) -> io::Result<Self> {
        let (questions, asked) = mpsc::channel(BACKLOG);
        let serve = move || {
            // If there is no runtime to be had, the channel closes and each question fails.
            if let Ok(runtime) = Builder::new_current_thread().enable_all().build() {
                runtime.block_on(serve(callback, asked));
            }
        };
        let thread = thread::Builder::new().name("lock-login".into());
        thread.spawn(serve)?;
        Ok(Self { questions, limit })
    }

    pub(super) async fn ask(&self) -> Answer {
        let (question, answer) = oneshot::channel();
        let sent = self.questions.try_send(question);
        sent.map_err(|_| failed("is stuck"))?;
        match tokio::time::timeout(self.limit, answer).await {
            Ok(answer) => answer.unwrap_or_else(|_| Err(failed("panicked"))),
            Err(_) => Err(failed(&format!("gave no answer within {:?}", self.limit))),
        }
    }
}

async fn serve(callback: CredentialsFn, mut asked: mpsc::Receiver<oneshot::Sender<Answer>>) {
    while let Some(mut question) = asked.recv().await {
        let callback = callback.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = question.closed() => {}
                answer = async { callback.0().await } => drop(question.send(answer)),
            }
        });
    }
}

fn failed(how: &str) -> StoreError {
    let message = format!("the credentials callback {how}");
    StoreError::new(Failure::NotApplied, message)
}
