//! A route table that is shared, and pod ranges that change hands.

use super::stage::*;

pub(super) async fn moving_ranges<C: Vpc>() -> Result<()> {
    let (stage, [first, second]) = Stage::<C>::with_nodes().await?;
    let [third, fourth, neighbour, released] = [3, 4, 5, 6].map(|it| stage.cloud.buy(it));
    let foreign_ranges = ["172.20.200.0/24", "172.21.1.0/24", "172.21.2.0/24"];
    stage.cloud.add_vpn_route(foreign_ranges[0])?;
    stage.cloud.add_route(foreign_ranges[1], &neighbour)?;
    stage.cloud.add_route(foreign_ranges[2], &released)?;
    stage.cloud.destroy(&released);
    let foreign = stage.cloud.routes().unwrap();
    assert_eq!(foreign.len(), 3);

    // The owners of the ranges 1 and 2.
    let lead_to = async |owners: [&Machine; 2]| {
        let ours = (1..).zip(owners).map(|(number, it)| format!("{} {}", pod_range(number), it.id));
        becomes(Some(ours.chain(foreign.clone()).collect()), || stage.cloud.routes()).await
    };
    let controller = stage.route_controller().start().await?;
    lead_to([&first, &second]).await?;

    let reborn = Machine { name: first.name.clone(), ..third };
    stage.cloud.destroy(&first);
    stage.remove(Node, &first.name).await?;
    stage.cluster.create(Node, &initialised(&reborn, 1)).await?;
    lead_to([&reborn, &second]).await?;

    // Afterwards no route in the table is right.
    controller.stop().await?;
    for node in [&reborn, &second] {
        stage.remove(Node, &node.name).await?;
    }
    stage.cluster.create(Node, &initialised(&second, 1)).await?;
    stage.cluster.create(Node, &initialised(&fourth, 2)).await?;
    let controller = stage.route_controller().flags(ROUTING).start().await?;
    lead_to([&second, &fourth]).await?;
    controller.reconciles(6).await?;
    lead_to([&second, &fourth]).await?;

    for call in stage.cloud.calls().iter().filter(|it| it.is_write()) {
        assert!(!foreign_ranges.iter().any(|it| call.body.to_string().contains(it)), "{call:?}");
    }
    Ok(())
}
