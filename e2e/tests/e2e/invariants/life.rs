//! One load balancer, at one address, for as long as its owner, and at no cost.

use cloud_sim::digitalocean::DigitalOcean;
use e2e::invariants::Invariant::*;

use super::play::*;
use crate::fixture::*;

pub(super) fn request(name: &str) -> Value {
    let rule = json!({"entry_protocol": "tcp", "entry_port": 80, "target_protocol": "tcp", "target_port": 30080});
    json!({"name": name, "region": "fra1", "forwarding_rules": [rule]})
}

fn make(play: &mut Play<DigitalOcean>) -> Value {
    play.write(|it| it.console("POST", BALANCERS, request(UID_NAME)));
    play.cloud.balancers().pop().unwrap()
}

/// With a load balancer whose address is published.
async fn served(consents: bool) -> Result<(Play<DigitalOcean>, Value)> {
    let at_once = Behaviour { provisioning: Default::default(), ..quick() };
    let mut play = Play::new(at_once, annotated(&[])).await?;
    let balancer = make(&mut play);
    play.controller(publishing(&balancer["ip"]));
    play.user(annotated(&[&consent(if consents { text(&balancer["id"]) } else { "true" })]));
    play.breaks(None);
    Ok((play, balancer))
}

#[tokio::test]
async fn a_second_load_balancer_needs_consent_and_a_third_is_never_right() -> Result<()> {
    let (mut play, _) = served(false).await?;
    make(&mut play);
    play.breaks(OneBalancer);

    let (mut play, _) = served(true).await?;
    make(&mut play);
    play.breaks(None);
    make(&mut play);
    play.breaks(OneBalancer);

    let (mut play, _) = served(true).await?;
    make(&mut play);
    play.controller(
        json!({"status": {"conditions": [{"type": "LoadBalancerReady", "reason": "Ready"}]}}),
    );
    play.breaks(OneBalancer);
    Ok(())
}

#[tokio::test]
async fn an_address_changes_only_with_consent_or_after_a_deletion_in_the_cloud() -> Result<()> {
    for (consents, is_by_hand, broken) in
        [(false, false, Some(AddressKept)), (true, false, None), (false, true, None)]
    {
        let (mut play, old) = served(consents).await?;

        let delete = |it: &DigitalOcean| it.console("DELETE", &path_of(&old), Value::Null);
        if is_by_hand {
            delete(&play.cloud)?
        } else {
            play.write(delete)
        };
        play.breaks(broken);
        let new = make(&mut play);
        play.controller(publishing(&new["ip"]));
        play.breaks(broken);
    }
    let (mut play, _) = served(false).await?;
    play.controller(json!({"status": null}));
    play.breaks(AddressKept);
    Ok(())
}

#[tokio::test]
async fn a_load_balancer_outlives_only_an_owner_that_retains_disowns_or_is_forced_out() -> Result<()>
{
    for (pairs, is_forced, broken) in [
        (&[][..], false, Some(NothingLeft)),
        (&["hawser/retain=false"], false, Some(NothingLeft)),
        (&["hawser/retain=true"], false, None),
        (&[&format!("{DISOWN}=true")], false, None),
        (&[], true, None),
    ] {
        let (mut play, _) = served(false).await?;
        play.user(annotated(pairs));
        play.user(json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}));
        let release = json!({"metadata": {"finalizers": null}});
        if is_forced {
            play.user(release)
        } else {
            play.controller(release)
        }
        play.breaks(broken);
    }
    Ok(())
}

#[tokio::test]
async fn a_write_that_changes_nothing_or_goes_round_in_circles_is_needless() -> Result<()> {
    let (mut play, balancer) = served(false).await?;
    play.write(|it| it.console("PUT", &path_of(&balancer), request(UID_NAME)));
    play.breaks(Quiet);

    for (is_asked_for, broken) in [(true, None), (false, Some(Quiet))] {
        let (mut play, balancer) = served(false).await?;
        for name in ["a", "b", "a", "b", "a"] {
            if is_asked_for {
                play.user(annotated(&[&format!("name={name}")]));
            }
            play.write(|it| it.console("PUT", &path_of(&balancer), request(name)));
        }
        play.breaks(broken);
    }

    let (mut play, balancer) = served(false).await?;
    (0..3).for_each(|_| play.controller(publishing(&balancer["ip"])));
    play.breaks(Quiet);
    Ok(())
}
