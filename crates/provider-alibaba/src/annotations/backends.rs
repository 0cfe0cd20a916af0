//! The annotations of backends and their groups.

use provider_sdk::annotations::Syntax::*;

use super::{Annotation, SWITCH, declare};

pub(crate) const BACKEND_TYPE: Annotation = declare(
    "service.beta.kubernetes.io/backend-type",
    OneOf(&["eni", "ecs"]),
    "With eni, traffic goes straight to pods; with any other value, to Nodes.",
)
.default("ecs")
.forgiving();

pub(crate) const BACKEND_LABEL: Annotation = declare(
    "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-backend-label",
    Text("pairs such as pool=edge,tier=front"),
    "Only Nodes with all these labels are backends.",
);

pub(crate) const REMOVE_CORDONED: Annotation = declare(
    "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-remove-unscheduled-backend",
    OneOf(SWITCH),
    "Leaves out cordoned Nodes.",
)
.default("off")
.forgiving();

pub(crate) const BACKEND_IP_VERSION: Annotation = declare(
    "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-backend-ip-version",
    OneOf(&["ipv4", "ipv6", "DualStack"]),
    "Which of a pod's addresses are backends. It needs the gate `IPv6DualStack` and an \
     instance with IPv6. DualStack is for an NLB.",
)
.default("ipv4");

pub(crate) const USER_GROUPS: Annotation = declare(
    "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-vgroup-port",
    Text("group:port, with commas between them"),
    "With `id`, puts that port's backends in a server group of your own.",
);

pub(crate) const WEIGHT: Annotation = declare(
    "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-weight",
    Integer(0, 100),
    "With `vgroup-port`, the weight that the Service's backends share.",
);

pub(crate) const DEFAULT_WEIGHT: Annotation = declare(
    "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-default-weight",
    Integer(0, 100),
    "Each backend's weight. With `externalTrafficPolicy: Local`, a Node's weight is its \
     number of pods instead.",
)
.default("100");

pub(crate) const KEEP_WEIGHTS: Annotation = declare(
    "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-ignore-weight-update",
    OneOf(SWITCH),
    "Sets a weight only when the backend is added.",
)
.default("off");

pub(crate) const PRESERVE_CLIENT_IP: Annotation = declare(
    "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-preserve-client-ip",
    OneOf(SWITCH),
    "NLB. Backends see the client's address.",
)
.default("on");

pub(crate) const GROUP_TYPE: Annotation = declare(
    "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-server-group-type",
    OneOf(&["Instance", "Ip"]),
    "NLB. With Ip, backends are bare addresses. A change makes new groups.",
)
.default("Instance");
