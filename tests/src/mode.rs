//! The ways to hold a key, as tests ask for them and as stores write them.

use lock_runtime::LockRequest;

/// How much of a key a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Mode {
    /// The plain lock.
    Exclusive,
    /// `shared = true`.
    Shared,
    /// With its limit and its weight.
    Limited(u32, u32),
}

impl Mode {
    /// Has the request ask for this mode.
    pub fn ask(self, request: LockRequest) -> LockRequest {
        match self {
            Self::Exclusive => request,
            Self::Shared => request.shared(true),
            Self::Limited(limit, weight) => request.limit(limit).weight(weight),
        }
    }

    /// Its limit, if it has one.
    pub fn limit(self) -> Option<u32> {
        match self {
            Self::Exclusive => Some(1),
            Self::Shared => None,
            Self::Limited(limit, _) => Some(limit),
        }
    }

    /// Its weight.
    pub fn weight(self) -> u32 {
        match self {
            Self::Exclusive | Self::Shared => 1,
            Self::Limited(_, weight) => weight,
        }
    }

    /// Whether holders in these modes may have one key at the same time.
    pub fn fit_together(modes: &[Self]) -> bool {
        let weight: u32 = modes.iter().map(|mode| mode.weight()).sum();
        let mut limits = modes.iter().filter_map(|mode| mode.limit());
        limits.all(|limit| weight <= limit)
    }

    /// How an owner's id ends in the stored formats.
    pub fn suffix(self) -> String {
        match self {
            Self::Exclusive => String::new(),
            Self::Shared => ".s".to_owned(),
            Self::Limited(limit, weight) => format!(".l{limit}w{weight}"),
        }
    }
}
