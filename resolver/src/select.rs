//! Ranking one module's variants for one device.

use std::cmp::Reverse;

use kpm_format::manifest::Policy;
use kpm_format::{Code, Profile, Requirement};

use crate::rules::rejection::Outranked;
use crate::rules::{self, Fit, Form};
use crate::{Rejection, check};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub allow_ir: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { allow_ir: true }
    }
}

impl From<Policy> for Options {
    fn from(policy: Policy) -> Self {
        Self { allow_ir: policy.allows_ir() }
    }
}

/// The result for each variant, by its index in the input.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranking {
    /// All that load, best first. The order does not depend on the input's.
    pub ranked: Vec<usize>,
    pub rejected: Vec<(usize, Rejection)>,
}

impl Ranking {
    pub fn chosen(&self) -> Option<usize> {
        self.ranked.first().copied()
    }
}

/// Greater is better. Fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    priority: i32,
    fit: Fit,
    shared_bytes: Option<u32>,
    /// Makes the order total.
    requirement: &'a Requirement,
}

impl<'a> Rank<'a> {
    fn of(requirement: &'a Requirement, profile: &Profile) -> Self {
        Self {
            priority: requirement.declared.priority,
            fit: rules::of(profile).fit(&requirement.code),
            shared_bytes: requirement.declared.shared_bytes,
            requirement,
        }
    }
}

/// [`check`], then the policy, so that IR is reported as denied only if it would otherwise load.
pub(crate) fn admit(
    requirement: &Requirement,
    profile: &Profile,
    options: Options,
) -> Result<(), Rejection> {
    check(requirement, profile)?;
    if requirement.code.is_fallback() && !options.allow_ir {
        return Err(Rejection::IrDenied);
    }
    Ok(())
}

pub fn select<'a>(
    requirements: impl IntoIterator<Item = &'a Requirement>,
    profile: &Profile,
    options: Options,
) -> Ranking {
    let (mut loading, mut rejected) = (Vec::new(), Vec::new());
    for (index, requirement) in requirements.into_iter().enumerate() {
        match admit(requirement, profile, options) {
            Ok(()) => loading.push((Reverse(Rank::of(requirement, profile)), index)),
            Err(reason) => rejected.push((index, reason)),
        }
    }
    loading.sort();
    Ranking { ranked: loading.into_iter().map(|(_, index)| index).collect(), rejected }
}

/// The first rule on which `loser`, which loads, ranks below `winner`.
pub fn why_outranked(loser: &Requirement, winner: &Requirement, profile: &Profile) -> Rejection {
    let (lost, won) = (Rank::of(loser, profile), Rank::of(winner, profile));
    Rejection::Outranked(if lost.priority != won.priority {
        Outranked::Priority { priority: lost.priority, winner: won.priority }
    } else if lost.fit.form != won.fit.form {
        if lost.fit.form == Form::Ir { Outranked::Binary } else { Outranked::Unconfirmed }
    } else if lost.fit.target != won.fit.target {
        Outranked::Target { winner: winner.code.target_name() }
    } else if lost.fit.specificity != won.fit.specificity {
        let (code, alike) = (&winner.code, winner.code.target() == loser.code.target());
        Outranked::Specificity { winner: if alike { code.to_string() } else { code.target_name() } }
    } else if lost.fit.version != won.fit.version {
        Outranked::Version { winner: winner.code.to_string() }
    } else if lost.shared_bytes != won.shared_bytes {
        Outranked::SharedMemory
    } else {
        Outranked::Tie { winner: winner.to_string() }
    })
}

/// Why the chosen variant suits the device, as one clause.
pub fn why_chosen(chosen: &Requirement, profile: &Profile) -> String {
    let code = &chosen.code;
    let compiler = if matches!(code, Code::Bitcode(_)) { "clang" } else { "the driver" };
    if code.is_file() {
        "every device gets the data files".into()
    } else if !code.is_fallback() {
        rules::of(profile).why_it_fits(code)
    } else if chosen.declared.priority > 0 {
        format!("the package gives this IR priority, so {compiler} compiles it")
    } else {
        format!("no binary fits, so {compiler} compiles this IR")
    }
}
