#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#
# The plugin exports fi_prov_ini and nothing else. It has its own copy of
# libfabric's utility layers, which must not bind to the library's or to
# another plugin's.
set -eu

exports=$(nm --dynamic --defined-only "${1:-.libs/libcudashm-fi.so}" |
	awk '{ print $NF }')
echo "exported: $exports"
[ "$exports" = fi_prov_ini ]
