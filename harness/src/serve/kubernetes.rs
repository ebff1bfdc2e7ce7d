//! `serve --kubernetes`: the configuration comes from an API server.

#![cfg_attr(
    not(feature = "kubernetes"),
    allow(dead_code, unused_imports, reason = "only the refusal is left")
)]

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use handclasp::Engine;
use handclasp::server::{Binding, Server};
use handclasp_prometheus::Metrics;

use super::reloads::ReloadLog;
use super::{banner, systemd};
use crate::input::Input;
use crate::input::flags::{OBJECTS, ONE_PORT, SOURCE};
use crate::logging::Sink;
use crate::state::State;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub(super) struct Flags {
    /// Serve the Gateways of a cluster, and write their status back
    #[arg(long, help_heading = HEADING, groups = [SOURCE, OBJECTS])]
    #[arg(conflicts_with_all = ONE_PORT, conflicts_with_all = ["cluster_profile", "refuse_weaker_tls"])]
    pub(super) kubernetes: bool,
    /// Its credentials [default: $KUBECONFIG, else ~/.kube/config, else the Pod's service account]
    #[arg(long, value_name = "FILE", help_heading = HEADING, group = ADJUSTMENTS)]
    kubeconfig: Option<PathBuf>,
    /// The controllerName of its GatewayClasses [default: handclasp.rs/gateway]
    #[arg(long, value_name = "NAME", help_heading = HEADING, group = ADJUSTMENTS)]
    controller_name: Option<String>,
    /// Serve the Gateways of these namespaces, or of all for '*' [default: that of its credentials]
    #[arg(long, value_name = "NS", help_heading = HEADING, group = ADJUSTMENTS, value_delimiter = ',')]
    #[arg(conflicts_with = "gateway_name")]
    gateway_namespace: Vec<String>,
    /// Read only these namespaces and those of its Gateways, so that a Role in each will do [default: all]
    #[arg(long, value_name = "NS", help_heading = HEADING, group = ADJUSTMENTS, value_delimiter = ',')]
    watch_namespace: Vec<String>,
    /// Where replicas keep their Lease [default: handclasp, else that of its credentials]
    #[arg(long, value_name = "NS", help_heading = HEADING, group = ADJUSTMENTS)]
    lease_namespace: Option<String>,
    /// The Service in front of it, whose addresses go into each Gateway's status
    #[arg(long, value_name = "NS/NAME", help_heading = HEADING, group = ADJUSTMENTS, value_parser = service)]
    publish_service: Option<(String, String)>,
}

impl Flags {
    /// The flags that mean something only with `--kubernetes`.
    pub(super) fn adjustments() -> clap::ArgGroup {
        let others = ONE_PORT.into_iter().chain(["gateway"]);
        clap::ArgGroup::new(ADJUSTMENTS).multiple(true).requires("kubernetes").conflicts_with_all(others)
    }

    /// It follows the cluster until the result is dropped.
    #[cfg(feature = "kubernetes")]
    pub(super) fn start(
        self,
        input: &Input,
        (engine, server, state, log): (&Engine, &Arc<Server>, &Arc<State>, &Arc<ReloadLog>),
        metrics: &mut Metrics,
        output: Sink,
    ) -> Result<impl Sized + use<>> {
        use handclasp_kube::{Controller, ControllerBuilder};

        let mut options = self
            .publish_service
            .iter()
            .fold(input.options(), |options, (namespace, name)| options.publish_service(namespace, name));
        if !self.gateway_namespace.is_empty() {
            options = options.gateway_namespaces(self.gateway_namespace);
        }
        let (flags, builder) = (input.manifests.clone(), Controller::builder(engine).options(options));
        let mut builder = match &input.config {
            Some(path) => builder.defaults_file(path, move |defaults| flags.adjust(defaults)),
            None => {
                let mut defaults = flags.adjust(Default::default());
                let (limits, tickets) = defaults.limits_and_tickets();
                builder.limits(limits.clone()).tickets(tickets.clone())
            }
        };
        builder = self
            .lease_namespace
            .into_iter()
            .fold(builder.watch_namespaces(self.watch_namespace), ControllerBuilder::lease_namespace);
        builder = self.kubeconfig.into_iter().fold(builder, ControllerBuilder::kubeconfig);
        builder = self.controller_name.into_iter().fold(builder, ControllerBuilder::controller_name);
        let (engine, server, notes, log) = (engine.clone(), server.clone(), state.clone(), log.clone());
        let (mut announced, mut was_ready) = (HashSet::new(), false);
        let on_update = move |update: &handclasp_kube::Update| {
            notes.backends.retain(&engine.ports());
            log.reloaded("kubernetes");
            let bound = Vec::from_iter(server.bindings().iter().map(Binding::address));
            output.push(
                banner::listening(bound.iter().copied().filter(|each| !announced.contains(each))).as_bytes(),
            );
            announced = HashSet::from_iter(bound);
            if update.is_ready() && !std::mem::replace(&mut was_ready, true) {
                systemd::notify(systemd::READY);
            }
        };
        let controller = builder.on_update(on_update).start()?;
        let health = controller.health();
        *metrics = metrics.clone().controller(health.clone());
        state.is_cluster_ready.get_or_init(|| Box::new(move || health.is_ready()));
        Ok(controller)
    }

    #[cfg(not(feature = "kubernetes"))]
    pub(super) fn start(
        self,
        _: &Input,
        _: (&Engine, &Arc<Server>, &Arc<State>, &Arc<ReloadLog>),
        _: &mut Metrics,
        _: Sink,
    ) -> Result<()> {
        anyhow::bail!("this build has no --kubernetes; build it with `--features kubernetes`")
    }
}

fn service(text: &str) -> Result<(String, String), &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("write NAMESPACE/NAME, as in handclasp/handclasp")?;
    Ok((namespace.into(), name.into()))
}

const ADJUSTMENTS: &str = "kubernetes_adjustments";
const HEADING: &str = "Kubernetes";
