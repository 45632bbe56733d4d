project('job', 'c', 'cpp', 'fortran')
dependency('mpi', language: 'cpp')
executable('c_job', '../job.c', dependencies: dependency('mpi', language: 'c'))
executable('job', 'job.f90', dependencies: dependency('mpi', language: 'fortran'))
