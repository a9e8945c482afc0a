"""Operations that have a faster form on some platform.

Each module holds a reference form, the fast forms, and one function that selects among them. Layers
call only that function. It learns the platform from `platform.target_platform`, and from
`seedbed.kernels.take` whether it may use a compiled CPU kernel. The tests compare each fast form
with the reference.
"""
