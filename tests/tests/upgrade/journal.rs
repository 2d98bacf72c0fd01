//! The record that contending peers keep of their bodies.

use std::path::Path;

use lock_tests::witness::Witness;

use crate::protocol::{Event, Mode, Version};

pub struct Journal(Vec<Event>);

impl Journal {
    /// Reads the lines that are complete, as peers may still be writing.
    pub fn read(path: &Path) -> Self {
        let text = std::fs::read_to_string(path).unwrap();
        let lines = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        Self(
            lines
                .map(|line| serde_json::from_str(line).unwrap())
                .collect(),
        )
    }

    /// How often a body of one version was followed by a body of the other.
    pub fn handovers(&self, from: Version, to: Version) -> usize {
        let versions: Vec<_> = self.entries().collect();
        versions
            .windows(2)
            .filter(|pair| *pair == [from, to])
            .count()
    }

    /// Panics unless only bodies overlapped that may, and the tokens fence each from the earlier ones.
    pub fn assert_within_the_rule(&self) {
        let (witness, as_seen) = (Witness::default(), |mode| match mode {
            Mode::Shared => lock_tests::Mode::Shared,
            Mode::Limited(limit) => lock_tests::Mode::Limited(limit, 1),
            _ => lock_tests::Mode::Exclusive,
        });
        for event in &self.0 {
            match *event {
                Event::Entered { mode, token, .. } => witness.enter(as_seen(mode), token),
                Event::Left { mode } => witness.leave(as_seen(mode)),
            }
        }
        witness.assert_tokens_fence();
    }

    fn entries(&self) -> impl Iterator<Item = Version> {
        self.0.iter().filter_map(|event| match *event {
            Event::Entered { version, .. } => Some(version),
            Event::Left { .. } => None,
        })
    }
}
