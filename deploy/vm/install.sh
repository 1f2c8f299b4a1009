#!/usr/bin/env bash
# From a fresh Ubuntu GPU VM to a playable address: installs what is missing of NVIDIA's driver,
# Docker and NVIDIA's container toolkit, then runs ../compose/up.sh with the same arguments.
set -euo pipefail
DRIVER=580

fail() {
    echo "worldserve: $*" >&2
    exit 1
}

# On a first boot, automatic upgrades often hold apt's locks.
refresh_packages() {
    for _ in {1..30}; do
        apt-get update --quiet && return
        sleep 10
    done
    fail "apt-get update keeps failing"
}

add_packages() {
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends \
        --option DPkg::Lock::Timeout=900 "$@"
}

# Takes a name, the signing key's address and the repository's.
add_source() {
    local key=/usr/share/keyrings/$1-keyring.gpg
    add_packages ca-certificates curl gnupg
    curl --fail --silent --show-error --location "$2" | gpg --batch --yes --dearmor --output "$key"
    echo "deb [signed-by=$key] $3 /" >"/etc/apt/sources.list.d/$1.list"
    refresh_packages
}

install_driver() {
    # Built for the running kernel, so that no reboot is needed.
    add_packages "linux-headers-$(uname -r)" "nvidia-headless-$DRIVER-server-open" \
        "nvidia-utils-$DRIVER-server"
    modprobe --remove nouveau || true
    { modprobe nvidia && nvidia-smi; } ||
        fail "NVIDIA's driver did not load: turn Secure Boot off, or reboot, and run this again"
    # CUDA does not start on GPUs that NVSwitches join until those are set up.
    if has_switch_bridge; then
        install_nvlsm
    elif ! compgen -G '/proc/driver/nvidia-nvswitch/devices/*' >/dev/null; then
        return 0
    fi
    add_packages "nvidia-fabricmanager-$DRIVER"
    systemctl enable --now nvidia-fabricmanager
}

# From HGX B200 on, the NVSwitches are not on the PCI bus, but behind a ConnectX with this mark.
has_switch_bridge() {
    local device
    for device in /sys/bus/pci/devices/*; do
        [[ $(<"$device/vendor") == 0x15b3 ]] && grep --quiet --no-messages SW_MNG "$device/vpd" &&
            return 0
    done
    return 1
}

# The fabric manager starts it, and reaches the switches through InfiniBand's modules.
install_nvlsm() {
    local host=developer.download.nvidia.com release
    if ! apt-cache show nvlsm &>/dev/null; then
        release=$(sed -n 's/^VERSION_ID="\(.*\)\.\(.*\)"$/\1\2/p' /etc/os-release)
        # Only for what Ubuntu lacks, or its drivers would replace Ubuntu's.
        printf 'Package: *\nPin: origin %s\nPin-Priority: 1\n' "$host" \
            >/etc/apt/preferences.d/nvidia-nvlsm
        local site=https://$host/compute/cuda/repos/ubuntu$release/x86_64
        add_source nvidia-nvlsm "$site/3bf863cc.pub" "$site"
    fi
    modinfo ib_umad mlx5_ib &>/dev/null || add_packages "linux-modules-extra-$(uname -r)"
    add_packages infiniband-diags nvlsm
    printf '%s\n' ib_umad mlx5_ib >/etc/modules-load.d/nvidia-nvlsm.conf
    modprobe --all ib_umad mlx5_ib
}

install_toolkit() {
    local site=https://nvidia.github.io/libnvidia-container
    add_source nvidia-container-toolkit "$site/gpgkey" "$site/stable/deb/\$(ARCH)"
    add_packages nvidia-container-toolkit
}

(($#)) || fail "usage: sudo $0 DOMAIN [NAME=VALUE ...]"
((EUID == 0)) || fail "run this with sudo"
grep --quiet '^ID=ubuntu$' /etc/os-release ||
    fail "this is for Ubuntu: elsewhere, install Docker and NVIDIA's parts, and run up.sh"
grep --quiet --no-messages 0x10de /sys/bus/pci/devices/*/vendor ||
    fail "this machine has no NVIDIA GPU on its PCI bus"

umask 022
refresh_packages
# An image's own driver is left alone, even a broken one: up.sh says what is wrong with it.
command -v nvidia-smi >/dev/null || install_driver
command -v docker >/dev/null || add_packages docker.io
if ! docker compose version &>/dev/null; then
    add_packages docker-buildx docker-compose-v2
fi
command -v nvidia-ctk >/dev/null || install_toolkit
systemctl enable --now docker
if [[ $(docker info --format '{{json .Runtimes}}') != *nvidia* ]]; then
    nvidia-ctk runtime configure --runtime=docker
    systemctl restart docker
fi
if [[ $(docker info --format '{{.CgroupDriver}}') == systemd ]]; then
    python3 "$(dirname "$0")/use_cgroupfs.py" /etc/docker/daemon.json
    systemctl restart docker
fi
exec "$(dirname "$0")/../compose/up.sh" "$@"
