# For Rocky Linux 9 with CRB and EPEL, and a slurm-devel that matches the cluster's Slurm.

# Slurm loads only plugins that were built for its own release, such as 22.05.
%global slurm_release %(rpm -q --qf '%%{VERSION}' slurm-devel 2>/dev/null | grep -oE '^[0-9]+[.][0-9]+' || echo 0)

# The plugin takes Slurm's symbols from the program that loads it.
%undefine _strict_symbol_defs_build

# The claim hook has libpsm2's soname, but only passes calls on to the real library. Nothing links
# the libfabric provider either.
%global __provides_exclude_from ^(%{_libexecdir}|%{_libdir})/berth/

Name:           berth
Version:        0.1.0
Release:        1.slurm%{slurm_release}%{?dist}
Summary:        Fabric reservations for Slurm job steps
License:        BSD-2-Clause
Source0:        berth-%{version}.tar.gz
ExclusiveArch:  x86_64

BuildRequires:  cmake >= 3.20
BuildRequires:  gcc-c++ >= 11
BuildRequires:  asio-devel
BuildRequires:  cli11-devel
BuildRequires:  elfutils-devel
BuildRequires:  expected-devel
BuildRequires:  fmt-devel
BuildRequires:  hwloc-devel
BuildRequires:  json-devel
BuildRequires:  libfabric-devel
BuildRequires:  libpsm2-devel
BuildRequires:  libsodium-devel
BuildRequires:  libstdc++-static
BuildRequires:  pmix-devel >= 4
BuildRequires:  rdma-core-devel
BuildRequires:  scdoc
BuildRequires:  slurm-devel
Requires:       slurm >= %{slurm_release}
Requires:       slurm < %{slurm_release}.999
Recommends:     libberth%{?_isa} = %{version}-%{release}
Suggests:       libpsm2

%description
A SPANK plugin that counts Omni-Path contexts, verbs queue pairs and cores for
each job step and each mpirun, the hook through which programs claim contexts,
a PMI server, and the berth command.

Installing it changes nothing until plugstack.conf names the plugin.

%package -n libberth
Summary:        Fabric endpoints inside a Slurm reservation
Recommends:     libibverbs
Recommends:     libpsm2

%description -n libberth
libberth opens PSM2 and verbs endpoints within the grant of a job step.
berth-hello and berth-bench check and measure them. Unmodified MPI programs use
it through its libfabric provider, under srun --berth-fabric.

%package -n libberth-devel
Summary:        Headers of libberth
Requires:       libberth%{?_isa} = %{version}-%{release}

%description -n libberth-devel
The C and C++ headers of libberth, with its CMake package, its pkg-config file,
its man pages and examples.

%prep
%autosetup

%build
%cmake -DBERTH_TESTS=OFF -DBERTH_LAB=OFF -DCMAKE_SKIP_INSTALL_RPATH=ON
%cmake_build

%install
%cmake_install

%files
%license LICENSE
%{_bindir}/berth
%{_libdir}/slurm/spank_berth.so
%{_libexecdir}/berth/
%{_datadir}/berth/
%{_datadir}/bash-completion/completions/berth
%dir %{_docdir}/berth
%{_docdir}/berth/*.md
%{_docdir}/berth/*.svg
%{_mandir}/man1/berth.1*
%{_mandir}/man8/spank_berth.8*

%files -n libberth
%license LICENSE
%{_bindir}/berth-*
%{_libdir}/libberth.so.*
%{_libdir}/berth/
%{_mandir}/man1/berth-*
%{_mandir}/man7/fi_berth.7*

%files -n libberth-devel
%{_includedir}/berth.h*
%{_libdir}/libberth.so
%{_libdir}/cmake/berth/
%{_libdir}/pkgconfig/berth.pc
%{_docdir}/berth/examples/
%{_mandir}/man3/*
%{_mandir}/man7/libberth.7*

%changelog
* Fri Dec 25 2026 The Berth authors - 0.1.0-1
- First release.
