#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#
# The parameters that the plugin registers are those that its man page lists.
#
# Usage: scripts/run fabtests/parameters.sh
set -euo pipefail

if ! command -v fi_info >/dev/null; then
	echo "skipped: libfabric's fi_info is not in PATH"
	exit 77
fi

registered=$(fi_info -e | sed -n 's/^# \(FI_CUDASHM_[A-Z0-9_]*\):.*/\1/p' | sort)
documented=$(awk 'last == ".TP" && /^\.B FI_CUDASHM_/ { print $2 } { last = $0 }' \
	"$(dirname "$0")/../man/fi_cudashm.7" | sort)
[[ $registered ]]
diff -u --label "fi_info -e" --label fi_cudashm.7 \
	<(echo "$registered") <(echo "$documented")
