#!/usr/bin/env bash
# A Node of the image tier: containerd, kube-proxy and a kubelet in namespaces of their own.
# It runs in the Node's folder. CGROUPS has a line for each hierarchy: its options and our folder.
set -euo pipefail
name=$1

if (($$ != 1)); then
    while read -r _ folder; do echo $$ >"$folder/cgroup.procs"; done <<<"$CGROUPS"
    exec nsenter --net="/run/netns/$name" \
        unshare --cgroup --mount --uts --ipc --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi

echo "$name" >/proc/sys/kernel/hostname
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while read -r options _; do
    mkdir "/sys/fs/cgroup/${options#none,name=}"
    mount -t cgroup -o "$options" cgroup "/sys/fs/cgroup/${options#none,name=}"
done <<<"$CGROUPS"

mount -t tmpfs tmpfs /run
mkdir -p lib log
mount --bind lib /var/lib
mount --bind log /var/log

# A kubelet would set these for the whole machine, so it is shown the values that it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

containerd --config containerd.toml >containerd.log 2>&1 &
until ctr version >/dev/null 2>&1; do
    kill -0 $!
    sleep 0.1
done
for archive in ../images/*.tar; do ctr -n k8s.io images import "$archive"; done
# An image to upgrade to.
for image in $(ctr -n k8s.io images list --quiet | grep '^localhost/hawser/'); do
    ctr -n k8s.io images tag "$image" "${image%:*}:next"
done

kube-proxy --config=kube-proxy.json >kube-proxy.log 2>&1 &
shift
kubelet --config=kubelet.json --cloud-provider=external "$@" >kubelet.log 2>&1 &
wait -n
