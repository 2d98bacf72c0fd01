//! What is particular to ZooKeeper and etcd. The behaviour suite has the rest.

mod damage;
mod etcd;
mod log;
mod scenarios;
mod steps;
mod zookeeper;
