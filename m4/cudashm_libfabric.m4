dnl SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only

dnl Finds libfabric's library and its source, whose utility layers we compile.
dnl Sets FABRIC_CFLAGS, FABRIC_LIBS, FABRIC_BINDIR, FABRIC_LIBDIR,
dnl LIBFABRIC_SRC, providerdir and fabric_version.
AC_DEFUN([CUDASHM_LIBFABRIC], [
_CUDASHM_LIBFABRIC_SOURCE

PKG_CHECK_MODULES([FABRIC], [libfabric], [],
	[AC_MSG_ERROR([libfabric was not found. Add the directory of its
libfabric.pc to PKG_CONFIG_PATH, or let scripts/build build one.])])
fabric_version=$($PKG_CONFIG --modversion libfabric)
AC_SUBST([FABRIC_LIBDIR], [$($PKG_CONFIG --variable=libdir libfabric)])
AC_SUBST([FABRIC_BINDIR], [$($PKG_CONFIG --variable=prefix libfabric)/bin])
dnl Our warnings are not for libfabric's headers.
FABRIC_CFLAGS=$(echo " $FABRIC_CFLAGS" | sed 's/ -I/ -isystem /g')

_CUDASHM_LIBFABRIC_MATCH

AC_ARG_WITH([provider-dir],
	[AS_HELP_STRING([--with-provider-dir=DIR],
		[install the plugin in DIR @<:@default: where libfabric looks,
		or LIBDIR/libfabric if a prefix is given@:>@])])
AS_IF([test -n "$with_provider_dir"], [providerdir=$with_provider_dir],
	[test "$prefix $exec_prefix $libdir" = 'NONE NONE ${exec_prefix}/lib'],
	[providerdir=$FABRIC_LIBDIR/libfabric],
	[providerdir='${libdir}/libfabric'])
AC_SUBST([providerdir])
])

AC_DEFUN([_CUDASHM_LIBFABRIC_SOURCE], [
AC_ARG_WITH([libfabric-src],
	[AS_HELP_STRING([--with-libfabric-src=DIR],
		[the source of the installed libfabric, 2.1 or newer; it is only
		read (required)])])

AC_MSG_CHECKING([for libfabric's source])
AS_IF([test ! -f "$with_libfabric_src/prov/util/src/util_av.c"], [
	AC_MSG_RESULT([no])
	AC_MSG_ERROR([--with-libfabric-src=DIR must name an unpacked libfabric
release: the plugin compiles in its utility layers, which libfabric does not
install. scripts/build fetches one.])
])
AC_SUBST([LIBFABRIC_SRC], [$(cd "$with_libfabric_src" && pwd)])

source_version_part() {
	awk -v name="FI_$[]1_VERSION" '$[]2 == name { print $[]3; exit }' \
		"$LIBFABRIC_SRC/include/rdma/fabric.h"
}
source_version=$(source_version_part MAJOR).$(source_version_part MINOR)
AC_MSG_RESULT([$source_version in $LIBFABRIC_SRC])
AS_VERSION_COMPARE([$source_version], [2.1],
	[AC_MSG_ERROR([the source is libfabric $source_version, but cudashm needs
the utility layers of 2.1 or newer.])])

dnl Being in config.h, this also rebuilds everything when the source changes.
AC_DEFINE_UNQUOTED([CUDASHM_LIBFABRIC_SOURCE],
	["$source_version in $LIBFABRIC_SRC"],
	[The libfabric source that was compiled in.])

have_params_init=0
grep -rqw ofi_params_init "$LIBFABRIC_SRC/include" && have_params_init=1
AC_DEFINE_UNQUOTED([CUDASHM_HAVE_OFI_PARAMS_INIT], [$have_params_init],
	[1 if libfabric's source has ofi_params_init(), else 0.])
])

dnl The library allocates each fi_info, and the version of fi_dupinfo decides
dnl how large its attributes are. A mismatch links and loads, then corrupts the
dnl heap. Version numbers alone miss it: development trees keep the number of
dnl the last release.
AC_DEFUN([_CUDASHM_LIBFABRIC_MATCH], [
AS_CASE([$fabric_version], [$source_version|$source_version.*], [],
	[AC_MSG_ERROR([the source is libfabric $source_version, but the library in
$FABRIC_LIBDIR is $fabric_version.
Structures that they share change between minor versions, so the plugin could
corrupt memory. Give --with-libfabric-src the source of that library, or point
PKG_CONFIG_PATH at a libfabric $source_version.])])

AC_MSG_CHECKING([for libfabric's ABI version])
source_abi=$(awk '/^FABRIC_/ { node = $[]1 } /fi_dupinfo;/ { abi = node }
	END { print abi }' "$LIBFABRIC_SRC/libfabric.map.in")
cudashm_libs=$LIBS
LIBS="$FABRIC_LIBS $LIBS"
AC_LINK_IFELSE(
	[AC_LANG_PROGRAM([void *fi_dupinfo(void *);], [return !fi_dupinfo(0);])],
	[library_abi=$($OBJDUMP -T conftest$EXEEXT |
		sed -n 's/.*\(FABRIC_[[0-9.]]*\).*fi_dupinfo$/\1/p')],
	[AC_MSG_FAILURE([cannot link with $FABRIC_LIBS])])
LIBS=$cudashm_libs
AC_MSG_RESULT([${library_abi:-unversioned}])
AS_IF([test "$source_abi" != "$library_abi"],
	[AC_MSG_ERROR([the source has ABI $source_abi, but the library in
$FABRIC_LIBDIR has ${library_abi:-no symbol versions}.
They may disagree on the size of struct fi_info's attributes, so the plugin
could corrupt memory. Give --with-libfabric-src the source of that library.])])
])

dnl libfabric's files read our config.h, so libfabric's configure need not run.
dnl Its HAVE_CUDA and memory monitors stay off: we use none of that code.
AC_DEFUN([CUDASHM_LIBFABRIC_FEATURES], [
AC_ARG_ENABLE([debug],
	[AS_HELP_STRING([--enable-debug],
		[check assertions, libfabric's too, and keep debug logging])],
	[], [enable_debug=no])
dnl These two go together and must be the same in every file: libfabric's
dnl inline assertions update members that only debug builds have.
AS_IF([test "$enable_debug" = yes],
	[fabric_debug=1],
	[fabric_debug=0 DEBUG_CPPFLAGS=-DNDEBUG])
AC_DEFINE_UNQUOTED([ENABLE_DEBUG], [$fabric_debug], [1 in debug builds, else 0.])
AC_SUBST([DEBUG_CPPFLAGS])

dnl Every Linux system with a C11 compiler has these. Without the atomic ones,
dnl libfabric silently falls back to locks and to non-atomic FI_ATOMIC handlers.
m4_foreach_w([feature], [HAVE_ALIAS_ATTRIBUTE HAVE_ATOMICS
	HAVE_ATOMICS_LEAST_TYPES HAVE_BUILTIN_ATOMICS HAVE_BUILTIN_MM_ATOMICS
	HAVE_CLOCK_GETTIME HAVE_EPOLL HAVE_GETIFADDRS HAVE_SYMVER_SUPPORT
	PT_LOCK_SPIN],
	[AC_DEFINE(feature, [1], [For libfabric's utility layers.])
])
AC_CHECK_HEADER([cpuid.h],
	[AC_DEFINE([HAVE_CPUID], [1], [For libfabric's utility layers.])])
AC_CHECK_TYPES([__int128])
dnl Atomic operations on 16-byte types are calls into libatomic.
AC_SEARCH_LIBS([__atomic_load_16], [atomic])
])
