from seedbed.pretrained.class_names import spelt_as as spelt_as
