//! What held a name's clients back still does when the name changes hands by a reload.

use handclasp::Engine;
use handclasp::config::{ClientValidation, ConfigBuilder, PortConfig};
use handclasp_tests::client::Client;
use handclasp_tests::config;
use handclasp_tests::mtls::{crl, outcome};
use handclasp_tests::pair::connect;
use handclasp_tests::pki::Ca;
use handclasp_tests::serve::Site;
use handclasp_tests::tenant::{Tenant, front};

use super::{EDGE, Edge, NONE, errors, says, start};

#[test]
fn a_tenant_is_not_opened_by_coming_back_bare_under_any_name() {
    for is_gone_first in [false, true] {
        let edge = Edge::new();
        let (a, anyone) = (&edge.a, Client::default());
        let bare = a.bare(EDGE).listener(a.listener());
        assert!(!is_gone_first || edge.reload([]).is_empty());
        for _ in 0..2 {
            assert_eq!(edge.reload([bare.clone().name("renamed")]), ["renamed: weakened_by_omission"]);
        }
        assert_eq!(edge.put(bare.clone().name("put")), ["put: weakened_by_omission"]);
        assert_eq!(edge.reload([bare.clone()]), ["a: weakened_by_omission"]);
        assert_eq!(edge.says(&anyone, &a.host), "refused unknown_name");
        assert_eq!(
            edge.reload([bare.clone().name("heir").client_validation(ClientValidation::default())]),
            NONE
        );
        assert_eq!(edge.reload([bare.name("next")]), NONE);
        assert_eq!(edge.says(&anyone, &a.host), "none");
    }
}

#[test]
fn a_wildcard_is_held_to_every_tenant_that_it_replaces() {
    let tenants = ["a", "b"].map(Tenant::new);
    for [open, strict] in [[&tenants[0], &tenants[1]], [&tenants[1], &tenants[0]]] {
        let engine = start([open.bare(EDGE).listener(open.listener()), strict.port(EDGE)]);
        let wide = PortConfig::named("wide")
            .via(EDGE)
            .listener(open.listener().hostname("*.saas.test".parse().unwrap()));
        assert_eq!(errors(&engine.reload(config([front(EDGE), wide]))), ["wide: weakened_by_omission"]);
    }
}

#[test]
fn a_port_that_becomes_a_tenant_or_ceases_to_be_one_is_held_to_what_it_demanded() {
    let a = Tenant::new("a");
    let ordinary = PortConfig::named("a").listener(a.listener());
    let strict = ordinary.clone().client_validation(ClientValidation::require(a.ca.source()));
    for (before, bare, after) in
        [(strict.clone(), ordinary.clone().via(EDGE), a.port(EDGE)), (a.port(EDGE), ordinary, strict)]
    {
        let engine = start([before]);
        assert_eq!(errors(&engine.reload(config([front(EDGE), bare]))), ["a: weakened_by_omission"]);
        assert!(engine.reload(config([front(EDGE), after])).is_empty());
    }
}

#[test]
fn a_front_that_takes_a_tenant_s_name_is_held_to_what_that_demanded() {
    for (is_gone_first, stays) in [(false, false), (true, false), (false, true)] {
        let edge = Edge::new();
        assert!(!is_gone_first || edge.reload([]).is_empty());
        let reload = |front| {
            errors(&edge.engine.reload(config([front].into_iter().chain(stays.then(|| edge.a.port(EDGE))))))
        };
        let taking = front(EDGE).listener(edge.a.listener());
        assert_eq!(reload(taking.clone()), ["edge: weakened_by_omission"]);
        assert!(edge.says(&Client::default(), &edge.a.host).starts_with("refused"));
        let _ = reload(taking.client_validation(ClientValidation::default()));
        assert_eq!(edge.says(&Client::default(), &edge.a.host), "none");
    }
}

#[test]
fn a_front_may_serve_beside_its_tenants_but_not_in_the_place_of_their_hooks() {
    let edge = Edge::new();
    let reload = |front| errors(&edge.engine.reload(config([front, edge.b.port(EDGE)])));
    let broad = edge.a.listener().hostname("*.test".parse().unwrap());
    assert_eq!(reload(front(EDGE).listener(broad)), NONE);
    assert_eq!(edge.put(edge.a.port(EDGE)), NONE);
    edge.engine.port("a").unwrap().authorize(|_| false);
    let strict = front(EDGE).client_validation(ClientValidation::require(edge.a.ca.source()));
    assert_eq!(reload(strict.listener(edge.a.listener())), ["edge: port_without_hooks"]);
}

#[test]
fn a_tenant_that_takes_its_front_s_name_is_held_to_what_that_demanded() {
    let a = Tenant::new("a");
    let strict = |port: PortConfig| port.client_validation(ClientValidation::require(a.ca.source()));
    for before in [front(EDGE), PortConfig::named(EDGE)] {
        let engine = Engine::new(config([strict(before.listener(a.listener()))])).unwrap();
        let open = front(EDGE).client_validation(ClientValidation::default());
        let reload = |tenant| errors(&engine.reload(config([open.clone(), tenant])));
        for _ in 0..2 {
            assert_eq!(reload(a.bare(EDGE).listener(a.listener())), ["a: weakened_by_omission"]);
        }
        assert_eq!(reload(a.port(EDGE)), NONE);
        assert_eq!(says(&engine, &a.client(), &a.host), "verified");
    }
}

#[test]
fn a_tenant_is_not_opened_by_renaming_its_front_too() {
    for is_front_first in [false, true] {
        let edge = Edge::new();
        assert!(!is_front_first || edge.engine.reload(config([front("door")])).is_empty());
        let bare = edge.a.bare("door").listener(edge.a.listener()).name("renamed");
        assert_eq!(
            errors(&edge.engine.reload(config([front("door"), bare]))),
            ["renamed: weakened_by_omission"]
        );
    }
}

#[test]
fn a_whole_configuration_excuses_no_put() {
    let (a, engine) = (Tenant::new("a"), Engine::new(config([front(EDGE)]).known_whole()).unwrap());
    assert!(engine.put_port(a.port(EDGE)).is_empty());
    assert_eq!(errors(&engine.put_port(a.bare(EDGE).listener(a.listener()))), ["a: weakened_by_omission"]);
}

#[test]
fn a_hook_follows_a_tenant_to_its_new_name() {
    let edge = Edge::new();
    edge.engine.port("a").unwrap().authorize(|_| false);
    assert_eq!(edge.reload([edge.a.port(EDGE).name("renamed")]), NONE);
    assert_eq!(edge.says(&edge.a.client(), &edge.a.host), "refused not_authorized");
}

#[test]
fn an_older_crl_file_does_not_get_back_in_with_a_new_name_or_a_return() {
    let (site, a) = (Site::new(), Tenant::new("a"));
    let (older, newer) = (a.ca.crl(&[]), a.ca.crl(&[&a.member]));
    let ordinary = PortConfig::named("a")
        .listener(a.listener())
        .client_validation(ClientValidation::require(a.ca.source()).crl(site.path("a.crl")));
    let tenant = ordinary.clone().via(EDGE);
    let renamed = tenant.clone().name("renamed");
    for (first, is_gone_first, next) in [
        (&tenant, false, &renamed),
        (&tenant, true, &renamed),
        (&tenant, true, &tenant),
        (&ordinary, false, &tenant),
    ] {
        site.write("a.crl", &newer);
        let engine = start([first.clone()]);
        site.write("a.crl", &older);
        assert!(!is_gone_first || engine.reload(config([front(EDGE)])).is_empty());
        assert!(errors(&engine.reload(config([front(EDGE), next.clone()])))[0].ends_with("crl_rolled_back"));
        assert_eq!(says(&engine, &a.client(), &a.host), "refused revoked");
    }
}

#[test]
fn a_tenant_with_a_slip_in_its_entry_still_follows_the_operator_s_withdrawals() {
    let a = Tenant::new("a");
    let with = |default: Option<ClientValidation>, tenant: &PortConfig| {
        let builder = ConfigBuilder::default()
            .port(front(EDGE).client_validation(ClientValidation::default()))
            .port(tenant.clone());
        default.into_iter().fold(builder, ConfigBuilder::client_validation).build().unwrap()
    };
    let (own_ca, silent) = (ClientValidation::require(a.ca.source()), a.bare(EDGE).listener(a.listener()));
    let following = silent.clone().default_client_validation();
    for (default, outcome) in [
        (own_ca.clone().crl(crl(&a.ca, &[&a.member])), "refused revoked"),
        (ClientValidation::require(Ca::new("next").source()), "refused unknown_issuer"),
    ] {
        let engine = Engine::new(with(Some(own_ca.clone()), &following)).unwrap();
        assert_eq!(
            errors(&engine.reload(with(Some(default), &following.clone().alpn([""])))),
            ["a: invalid_alpn"]
        );
        assert_eq!(says(&engine, &a.client(), &a.host), outcome);
    }
    let engine = Engine::new(with(None, &silent)).unwrap();
    assert_eq!(errors(&engine.reload(with(Some(own_ca), &silent))), ["a: no_trust"]);
    assert_eq!(says(&engine, &Client::default(), &a.host), "refused unknown_name");
}

#[test]
fn a_file_that_stops_among_the_crls_undoes_no_tenant_s_revocation() {
    let (site, a) = (Site::new(), Tenant::new("a"));
    site.write("ca.crt", a.ca.pem())
        .write("1.crl", Ca::new("other").crl(&[]))
        .write("2.crl", a.ca.crl(&[&a.member]));
    site.write_leaf("a/site.pem", &a.server);
    let ports = "ports:\n- {name: edge, listen: '127.0.0.1:0', client_validation: {mode: none}, listeners: [{mode: delegate}]}\n\
                 - name: a\n  via: edge\n  listeners: [{hostname: a.saas.test, certificates: [{dir: a}]}]\n";
    let block =
        "client_validation:\n    ca_files: [ca.crt]\n    missing_crl: admit\n    crl_files:\n    - 1.crl\n";
    for cut in [format!("{ports}  {block}"), format!("{ports}  client_validation: default\n{block}")] {
        let read = |text: &str| ConfigBuilder::from_yaml(text, site.path("h.yaml")).unwrap().build().unwrap();
        let engine = Engine::new(read(&format!("{cut}    - 2.crl\n"))).unwrap();
        assert_eq!(errors(&engine.reload(read(&cut))), ["?: cut_short"]);
        assert_eq!(outcome(&connect(&engine.ports()[0], &a.client(), &a.host)), "refused revoked");
    }
}
