//! The `dlock` command: see, free and take distributed locks from a shell.

mod arguments;
mod check;
mod client;
mod escape;
mod locks;
mod output;
mod run;
mod secrets;
mod status;

use std::process::ExitCode;

use crate::arguments::{Action, Arguments};
use crate::client::with_client;
use crate::status::{Failure, Status};

fn main() -> ExitCode {
    if let Some(mut job) = run::job_to_kill() {
        return job.kill().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let outcome = match Arguments::read() {
        Ok(arguments) => start(arguments),
        Err(answer) => arguments::explain(&answer),
    };
    let status = outcome.unwrap_or_else(|failure| {
        output::say(&failure.message);
        failure.status
    });
    output::flush();
    status.into_exit_code()
}

fn start(arguments: Arguments) -> Result<Status, Failure> {
    let url = arguments.url()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::system("start", error))?;
    runtime.block_on(async {
        match &arguments.action {
            Action::List { prefix, format } => {
                let prefix = prefix.as_deref().unwrap_or_default();
                with_client(url, async |client| {
                    locks::list(client, prefix, *format).await
                })
                .await
            }
            Action::Show { key, format } => {
                with_client(url, async |client| locks::show(client, key, *format).await).await
            }
            Action::Release { key, force: _ } => {
                with_client(url, async |client| locks::release(client, key).await).await
            }
            Action::Check { format } => {
                with_client(url, async |client| check::check(client, *format).await).await
            }
            Action::Run(run) => run::run(url, run).await,
        }
    })
}
