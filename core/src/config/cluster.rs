use super::{Adherence, ListenerMode, PortConfig};
use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::base::profile::Profile;

/// A TLS profile that is set for a whole platform, such as an OpenShift cluster.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClusterProfile {
    pub(crate) profile: Profile,
    pub(crate) strict: bool,
    refuse_weaker: bool,
    /// What its reader had to say.
    pub(crate) reported: Diagnostics,
    /// Why the profile that was asked for cannot be served. `profile` then only fills its place.
    pub(crate) unusable: Vec<Diagnostic>,
}

impl ClusterProfile {
    /// A profile under strict adherence: it governs every port that has no profile of its own.
    pub fn strict(profile: Profile) -> Self {
        Self {
            profile,
            strict: true,
            refuse_weaker: false,
            reported: Diagnostics::default(),
            unusable: Vec::new(),
        }
    }

    /// A profile under legacy adherence: it changes no port, and each is only compared with it.
    pub fn legacy(profile: Profile) -> Self {
        Self { strict: false, ..Self::strict(profile) }
    }

    /// Makes it an error for a port's own settings to be weaker. By default they win, with a warning.
    pub fn refuse_weaker(mut self, refuse: bool) -> Self {
        self.refuse_weaker = refuse;
        self
    }

    pub(crate) fn validate(&self, found: &mut Diagnostics) {
        found.extend(self.reported.clone());
        self.profile.validate(found);
        found.extend(self.unusable.iter().map(|fault| {
            let message = format!("{}; so no port can be compared with the cluster profile", fault.message());
            match self.refuse_weaker {
                true => Diagnostic::error(fault.code(), message, fault.remedy()),
                false => Diagnostic::warning(fault.code(), message, fault.remedy()),
            }
            .at(fault.origin())
        }));
    }

    /// Gives `port` its adherence, and this profile if it follows. `default` is the configuration's own.
    pub(super) fn govern(&self, port: &mut PortConfig, default: &Profile, found: &mut Diagnostics) {
        for listener in port.listeners.iter().filter(|each| each.mode == ListenerMode::Passthrough) {
            let message = format!(
                "listener {} passes TLS through, so its backend decides what is negotiated, not the cluster profile",
                listener.effective_name()
            );
            found.push(Diagnostic::note("passthrough_outside_cluster_profile", message).at(&listener.origin));
        }
        let (adherence, why, remedy) = match (&port.profile, self.strict) {
            (None, true) => {
                (port.profile, port.adherence) = (Some(self.profile.clone()), Some(Adherence::Follows));
                return;
            }
            (Some(_), true) => (Adherence::Overridden, "it has its own `tls`", "remove the port's `tls`"),
            (_, false) => (
                Adherence::Legacy,
                "`tlsAdherence` is legacy",
                "give the configuration file a `tls` that is as strict; or, if the cluster's APIServer has that field, \
                 set `tlsAdherence: StrictAllComponents` and remove any `tls` on the port",
            ),
        };
        port.adherence = Some(adherence);
        if !self.unusable.is_empty() {
            return;
        }
        let shortfalls = port.profile.as_ref().unwrap_or(default).shortfalls(&self.profile).join(" and ");
        let message = format!("does not follow the cluster profile ({}), because {why}", self.profile.name());
        let weaker = format!("{message}; it is weaker, as it {shortfalls}");
        let finding = match (shortfalls.is_empty(), self.refuse_weaker) {
            (true, _) => {
                Diagnostic::note("cluster_profile_not_followed", format!("{message}; it is no weaker"))
            }
            (false, false) => Diagnostic::warning("cluster_profile_not_followed", weaker, remedy),
            (false, true) => Diagnostic::error("weaker_than_cluster_profile", weaker, remedy),
        };
        found.push(finding.at(&port.origin));
    }
}
