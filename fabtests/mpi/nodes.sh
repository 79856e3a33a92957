#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#
# Runs the halo example under Open MPI 5, with two ranks on each of two nodes.
#
# Usage: scripts/run fabtests/mpi/nodes.sh
set -euo pipefail
# shellcheck source=fabtests/mpi/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=scripts/lib/nodes.sh
. "$root/scripts/lib/nodes.sh"

# Succeeds if each rank sent both to its own node and to the other.
used_both_links() {
	awk '/cudashm\[[0-9]+\]:/ {
		near = far = 0
		for (i = 1; i <= NF; i++) {
			if (split($i, path, "[=/]") != 3)
				continue
			if (path[1] == "cma")
				near += path[3]
			if (path[1] == "net_frames")
				far += path[3]
		}
		ranks += near && far > 100000
	}
	END {
		print ranks + 0, "ranks used both shared memory and the network"
		exit ranks != 4
	}' "$log"
}

run_halo() {
	FI_CUDASHM_HOST_COPY=cma mpi_run 4 "$scratch/halo" -H -e 96 -s 5 &&
		used_both_links
}

# Installing needs the machine's network, so it comes first.
"$root/scripts/setup-mpi" openmpi5
[[ ${CUDASHM_TEST_NODES:-} ]] || rmdir "$scratch"
enter_nodes "$0"
build_halo

# Stands for ssh. With a name of its own, each node is one to Open MPI too.
cat >"$scratch/agent" <<'END'
#!/bin/sh
node=node$((${1##*.} - 1))
shift
exec ip netns exec "$node" unshare --uts sh -c "hostname $node; $*"
END
chmod +x "$scratch/agent"
isolate=(ip netns exec node0 unshare --uts sh -c 'hostname node0; exec "$@"' -)
launcher+=(--prtemca plm_ssh_agent "$scratch/agent" --host "10.77.0.1:2,10.77.0.2:2")

check "two nodes" run_halo
((!failed))
