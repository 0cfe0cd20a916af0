"""Drives the simulator at SIMULATOR_ENDPOINT with Alibaba Cloud's official SDKs."""

from typing import Any

from alibabacloud_slb20140515 import models
from alibabacloud_slb20140515.client import Client

import clb
import network
import nlb
from strict import REGION, SCHEMES, MismatchError, config, refused, vouch


def check_the_check() -> None:
    damaged: list[dict[str, Any]] = [
        {"Invented": True},
        {"LoadBalancers": {"LoadBalancer": [{"LoadbalancerId": "lb-1"}]}},
        {"LoadBalancers": {"LoadBalancer": [{"Bandwidth": "5"}]}},
    ]
    for reply in damaged:
        try:
            vouch(models, "DescribeLoadBalancers", reply)
        except MismatchError:
            continue
        raise MismatchError(f"{reply} has passed")


def main() -> None:
    check_the_check()
    for scheme in SCHEMES:
        with refused("a mistyped secret", "SignatureDoesNotMatch"):
            request = models.DescribeLoadBalancersRequest(region_id=REGION)
            Client(config(scheme, secret="mistyped")).describe_load_balancers(request)
        for part in (clb, nlb, network):
            part.live(scheme)
            print(f"{part.__name__} with {scheme}: as the models describe it")


if __name__ == "__main__":
    main()
