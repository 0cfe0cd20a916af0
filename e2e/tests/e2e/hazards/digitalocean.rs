use cloud_sim::digitalocean::DigitalOcean;
use e2e::World;

use super::stage::*;
use crate::scene::{self, Scene};

impl Exposed for DigitalOcean {
    const PRODUCTS: &[Product] = &[
        Product { name: "network", class: None, pairs: &[], takes_source_ranges: true },
        Product {
            name: "proxy",
            class: None,
            pairs: &["type=REGIONAL"],
            takes_source_ranges: true,
        },
    ];
    const HANDOVERS: &[&str] = &["type=REGIONAL"];
    const REFUSALS: [&str; 3] = ["no such token", "slow down", "sorry"];

    fn launch_anonymous(world: &World<Self>) -> Result<Launch> {
        Ok(world.launch("lb-controller")?.env("DO_CLUSTER_ID", ""))
    }

    fn everything(&self) -> Value {
        json!([self.balancers(), self.firewalls()])
    }

    fn heal(&self) {
        self.heal();
    }

    fn limit_balancers(&self, most: usize) {
        self.behave(|it| it.balancer_quota = most);
    }
}

/// The ID annotation adopts, so here a load balancer is lent only together with `hawser/retain`.
#[tokio::test]
async fn hazard_04_a_users_load_balancer_is_detached_and_kept() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let lent = scene.build_by_hand(json!({"droplet_ids": []}))?;
    let _lb = scene.lb().start().await?;
    let pairs = [&*scene::pointing_at(&lent), "hawser/retain=true"];
    scene.serve(&scene::service("web", &pairs)).await?;
    scene.has_backends("web", &[1, 2]).await?;

    scene.remove(Service, "web").await?;
    let [kept] = &scene.cloud.balancers()[..] else { panic!("{:?}", scene.writes()) };
    assert_eq!((&kept["ip"], &kept["droplet_ids"]), (&lent["ip"], &json!([])));
    Ok(())
}

#[tokio::test]
async fn hazard_30_a_node_that_goes_or_comes_again_is_acted_on() -> Result<()> {
    super::nodes::namesake_nodes::<DigitalOcean>().await.map(drop)
}
