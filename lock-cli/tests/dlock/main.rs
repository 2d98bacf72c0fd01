//! `dlock`, driven as a process against real servers.

mod arguments;
mod check;
mod job;
mod lab;
mod locks;
mod logins;
mod loss;
mod run;
mod signals;
mod terminal;
