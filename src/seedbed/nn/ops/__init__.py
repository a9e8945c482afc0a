"""Operations that have a faster form on some platform.

`convolution`, `depthwise`, `max_pooling` and `attention` each hold a reference form, the fast
forms, and one function that selects among them. Layers call only that function. It learns the
platform from `platform.target_platform`, and the tests compare each fast form with the reference.
"""
