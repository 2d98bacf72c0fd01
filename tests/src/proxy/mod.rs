//! A TCP proxy that injects the faults of a network.
//!
//! It never does what TCP can't: a connection that has lost bytes delivers nothing more in that
//! direction.

mod announce;
mod connection;
mod flow;

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use self::connection::{Order, Role, Shared};
pub use self::flow::{Direction, Flow, Traffic};
use crate::background::RUNTIME;
use crate::{Port, block_on, wait};

/// A proxy for one or more servers, with one port for each. A fault applies to them all.
pub struct Proxy {
    shared: Arc<Shared>,
    routes: Vec<(Port, Arc<AtomicU16>)>,
    listeners: Mutex<Vec<JoinHandle<()>>>,
}

/// Requests that are still on their way, from connections that their client has lost.
#[must_use = "dropping this discards the requests"]
pub struct Stranded(Vec<oneshot::Sender<oneshot::Sender<()>>>);

impl Proxy {
    /// Starts a proxy for the server on this loopback port.
    pub fn start(server: u16) -> Self {
        Self::start_many(&[server], false)
    }

    /// Starts a proxy for several servers. Redis Sentinel and Cluster tell clients where to
    /// connect: with `redirect`, the addresses in their replies are changed to the proxy's.
    pub fn start_many(servers: &[u16], redirect: bool) -> Self {
        let role = if redirect {
            Role::Redirecting
        } else {
            Role::Plain
        };
        Self::start_as(role, servers)
    }

    /// Starts a proxy for the ports at which the members of an ensemble reach each other.
    pub(crate) fn start_between_members(servers: &[u16]) -> Self {
        Self::start_as(Role::BetweenMembers, servers)
    }

    fn start_as(role: Role, servers: &[u16]) -> Self {
        let routes: Vec<_> = servers
            .iter()
            .map(|server| (Port::claim(), *server))
            .collect();
        let announced = routes.iter().map(|(port, server)| (*server, port.number()));
        let shared = Arc::new(Shared {
            flows: Default::default(),
            traffic: Mutex::default(),
            connections: Mutex::default(),
            announced: announced.collect(),
            role,
            at_servers: Arc::default(),
        });
        let movable = |(port, server)| (port, Arc::new(AtomicU16::new(server)));
        let proxy = Self {
            shared,
            routes: routes.into_iter().map(movable).collect(),
            listeners: Mutex::default(),
        };
        proxy.listen();
        proxy
    }

    /// The port that leads to the first server.
    pub fn port(&self) -> u16 {
        self.routes[0].0.number()
    }

    /// The ports that lead to the servers, in their order.
    pub fn ports(&self) -> Vec<u16> {
        self.routes.iter().map(|(port, _)| port.number()).collect()
    }

    /// Sends new connections for the first server to another, as when a host name moves. Present
    /// connections stay where they are.
    pub fn reroute(&self, server: u16) {
        self.routes[0].1.store(server, Ordering::Relaxed);
    }

    /// Carries a connection that was accepted elsewhere, on the harness's runtime, to a server.
    pub(crate) fn adopt(&self, client: tokio::net::TcpStream, server: u16) {
        connection::carry(client, server, Arc::clone(&self.shared));
    }

    /// The connections that servers have open, whether or not their clients have closed them.
    pub fn open_at_servers(&self) -> u64 {
        Arc::strong_count(&self.shared.at_servers) as u64 - 1
    }

    /// What has come through.
    pub fn traffic(&self) -> Traffic {
        *self.shared.traffic.lock()
    }

    /// Sets the flow in one direction, for present and future connections.
    pub fn set(&self, direction: Direction, flow: Flow) {
        self.shared.flows[direction as usize].send_replace(flow);
    }

    /// Sets the flow in both directions. [`Flow::Hold`] is a partition, [`Flow::Drop`] a black hole.
    pub fn set_both(&self, flow: Flow) {
        self.set(Direction::Requests, flow);
        self.set(Direction::Replies, flow);
    }

    /// Ends every fault: bytes pass, and connections are accepted.
    pub fn heal(&self) {
        self.set_both(Flow::Pass);
        self.listen();
    }

    /// Resets the present connections, discarding what they hold.
    pub fn reset(&self) {
        drop(self.strand());
    }

    /// Resets the present connections, and refuses new ones until [`heal`](Self::heal).
    pub fn refuse(&self) {
        let listeners = std::mem::take(&mut *self.listeners.lock());
        listeners.iter().for_each(JoinHandle::abort);
        block_on(futures_util::future::join_all(listeners));
        self.reset();
    }

    /// Silences the present connections for ever, as a firewall that forgot them would. New ones
    /// are not affected.
    pub fn silence(&self) {
        let connections = self.shared.connections.lock().clone();
        order_all(connections, Order::Silence);
    }

    /// Resets the client's side of the present connections, and keeps the requests that they hold
    /// for a late delivery. Use it after [`Flow::Hold`].
    pub fn strand(&self) -> Stranded {
        let connections = std::mem::take(&mut *self.shared.connections.lock());
        let mut deliveries = Vec::new();
        order_all(connections, |done| {
            let (deliver, delivery) = oneshot::channel();
            deliveries.push(deliver);
            Order::Strand { done, delivery }
        });
        Stranded(deliveries)
    }

    fn listen(&self) {
        let mut listeners = self.listeners.lock();
        if !listeners.is_empty() {
            return;
        }
        let _runtime = RUNTIME.enter();
        for (port, server) in &self.routes {
            // A child between its fork and its exec may still have the last listener open.
            let listen = || port.bind().and_then(|socket| socket.listen(1024)).ok();
            let listener = wait::until_some("the proxy's port", listen);
            let accept = connection::accept(listener, server.clone(), Arc::clone(&self.shared));
            listeners.push(RUNTIME.spawn(accept));
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse();
    }
}

impl Stranded {
    /// Sends the requests to their servers, and waits until each has answered or hung up.
    pub fn deliver(self) {
        let deliver = |connection: oneshot::Sender<_>| {
            let (done, delivered) = oneshot::channel();
            let _ = connection.send(done);
            delivered
        };
        block_on(futures_util::future::join_all(
            self.0.into_iter().map(deliver),
        ));
    }
}

/// Returns once each connection has obeyed or ended, either of which drops its sender.
fn order_all(
    connections: Vec<mpsc::UnboundedSender<Order>>,
    mut order: impl FnMut(oneshot::Sender<()>) -> Order,
) {
    let send = |connection: mpsc::UnboundedSender<Order>| {
        let (done, obeyed) = oneshot::channel();
        let _ = connection.send(order(done));
        obeyed
    };
    block_on(futures_util::future::join_all(
        connections.into_iter().map(send),
    ));
}
