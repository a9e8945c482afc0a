from seedbed.experiment.init import InitConfig as InitConfig
