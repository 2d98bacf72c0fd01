//! An axum service that charges an order in one request at a time, however many replicas run.
//! It starts while its store is down, says so at `/ready`, and recovers by itself.
//!
//! ```sh
//! cargo run --example order_service --features axum   # LOCK_URL names a store, and PORT another port
//! ```

use std::env;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use lock_runtime::{ErrorKind, LockClient, LockError, distributed_lock};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone)]
struct App {
    locks: LockClient,
}

/// axum drops a handler if its caller hangs up. In a task of its own, the charge runs to its end.
async fn pay(State(app): State<App>, Path(id): Path<u64>) -> impl IntoResponse {
    let panicked = (StatusCode::INTERNAL_SERVER_ERROR, "check the order\n");
    tokio::spawn(charge(app, id)).await.unwrap_or(panicked)
}

#[distributed_lock(key = "example:order:<id>", wait = "0s", client = app.locks, on_error = refuse)]
async fn charge(app: App, id: u64) -> (StatusCode, &'static str) {
    println!("charging order {id}");
    tokio::time::sleep(Duration::from_secs(1)).await;
    println!("charged order {id}");
    (StatusCode::OK, "paid\n")
}

async fn ready(State(app): State<App>) -> (StatusCode, &'static str) {
    match app.locks.ping().await {
        Ok(()) => (StatusCode::OK, "ready\n"),
        Err(error) => {
            eprintln!("not ready: {error}");
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        }
    }
}

fn refuse(error: LockError) -> (StatusCode, &'static str) {
    eprintln!("{error}");
    match error.kind() {
        ErrorKind::Busy => (StatusCode::CONFLICT, "this order is being paid\n"),
        // Only after `Lost` may the body have done some of its work.
        ErrorKind::Lost => (
            StatusCode::SERVICE_UNAVAILABLE,
            "interrupted; check the order\n",
        ),
        _ => (
            StatusCode::SERVICE_UNAVAILABLE,
            "not paid; try again later\n",
        ),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = env::var("LOCK_URL").unwrap_or_else(|_| "memory://".to_owned());
    let locks = LockClient::builder(url)
        .unavailable_after(Duration::from_secs(3))
        .connect_lazy()?;
    let app = App {
        locks: locks.clone(),
    };
    let router = Router::new()
        .route("/orders/{id}/pay", post(pay))
        .route("/ready", get(ready))
        .with_state(app);

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    let address = listener.local_addr()?;
    println!("listening on {address}");
    println!("run this twice at once: curl -i -X POST http://{address}/orders/7/pay");

    // Let the requests finish first. The grace is for charges whose callers have hung up.
    axum::serve(listener, router)
        .with_graceful_shutdown(stop)
        .await?;
    locks.shutdown(Duration::from_secs(10)).await;
    println!("stopped");
    Ok(())
}
